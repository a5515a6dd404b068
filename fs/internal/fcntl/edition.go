package fcntl

import (
	"slices"
	"sync"

	"github.com/leasefs/leasefs/lease"
)

// keptEditions outlasts a slow look, and disks that disagree about an rm that was cut short.
const keptEditions = 8

// Editions follows those of a name. An rm on another host may show in nothing
// else: a holder or waiter keeps the resource, or a new one gets its place.
type Editions struct {
	mu      sync.Mutex
	recent  []lease.Edition // as first seen
	changes uint64
	// Looks are numbered as they begin, and can end in any order.
	begun, ended uint64
	answered     uint64 // the last that has seen the disk
}

// Edition is the last new one that a name has shown.
type Edition struct {
	// Known says that the latest look has seen the disk, and Seen that any has.
	Known, Seen bool
	numbered
}

type numbered struct {
	lease.Edition
	changes uint64 // before it
}

// Look comes before one. Its result is told what that has seen, or nil.
func (e *Editions) Look() (end func(*lease.Edition)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.begun++
	look := e.begun
	return func(seen *lease.Edition) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if e.ended = max(e.ended, look); seen == nil || look < e.answered {
			return
		}
		if e.answered = look; slices.Contains(e.recent, *seen) {
			return
		} else if len(e.recent) > 0 {
			e.changes++
		}
		e.recent = append(e.recent[max(0, len(e.recent)+1-keptEditions):], *seen)
	}
}

// Now does no I/O.
func (e *Editions) Now() Edition {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.recent) == 0 {
		return Edition{}
	}
	return Edition{Known: e.answered == e.ended, Seen: true, numbered: numbered{e.recent[len(e.recent)-1], e.changes}}
}
