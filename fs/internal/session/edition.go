package session

import (
	"cmp"
	"context"
	"errors"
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
	known        bool // look number ended has seen the disk
}

// edition is one of them, and how many the name has shown before it.
type edition struct {
	lease.Edition
	changes uint64
}

// begin comes before a look. Its result is told what that has seen, or nil.
func (e *Editions) begin() (end func(*lease.Edition)) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.begun++
	look := e.begun
	return func(seen *lease.Edition) {
		e.mu.Lock()
		defer e.mu.Unlock()
		if look > e.ended {
			e.ended, e.known = look, seen != nil
		}
		if seen == nil || slices.Contains(e.recent, *seen) {
			return
		} else if len(e.recent) > 0 {
			e.changes++
		}
		e.recent = append(e.recent[max(0, len(e.recent)+1-keptEditions):], *seen)
	}
}

// now also reports whether the latest look has seen the disk.
func (e *Editions) now() (last edition, known bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	if len(e.recent) > 0 {
		last = edition{e.recent[len(e.recent)-1], e.changes}
	}
	return last, e.known
}

// inspectEdition is inspectName for a name in .flock.
func (s *Space) inspectEdition(name string, editions *Editions) (status lease.ResourceStatus, seen bool, err error) {
	end := editions.begin()
	if status, err = s.inspectName(name); cmp.Or(err, status.Problem) != nil {
		end(nil)
		return status, false, err
	}
	end(&status.Edition)
	return status, true, nil
}

// LearnEdition looks at a name that has had no look. A descriptor from O_PATH comes with
// no other, and can be opened after a removal.
func (s *Space) LearnEdition(name string, editions *Editions) {
	editions.mu.Lock()
	first := len(editions.recent) == 0
	editions.mu.Unlock()
	if first {
		_, _, _ = s.inspectEdition(name, editions) // after a failure, opens are in doubt
	}
}

// editionFor is for an open. The kernel has just asked for the attributes, which has mostly taken a look.
func (s *Space) editionFor(d Description) (e edition, known bool) {
	if e, known = d.Editions.now(); !known {
		_, known, _ = s.inspectEdition(d.Name, d.Editions)
		e, _ = d.Editions.now()
	}
	return e, known
}

// Remake tells other hosts of an rm that leaves the name.
func (s *Space) Remake(ctx context.Context, name string) error {
	r, err := s.Find(name)
	if err == nil {
		err = s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.Remake(ctx, r) })
	}
	if errors.Is(err, lease.ErrNotFound) {
		return nil // they can see that
	}
	return err
}
