// Package births remembers which process started which. /proc forgets that when a
// parent exits, and shows an adopted child just as it does a born one.
//
// The kernel tells only root. Processes from before the first call, or from a burst of
// forks that outran us, have no known ancestors.
package births

import (
	"cmp"
	"maps"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

const (
	// maxDepth bounds the memory for a process that forks and exits over and over.
	maxDepth = 128
	// sweepEvery is how many births are worth a look for those that have exited.
	sweepEvery = 4096
	// forkTime is ample for a fork, which is reported at its end and dated in /proc by its start.
	forkTime = time.Second
)

// Birth is a process, alive or not.
type Birth struct {
	PID    int
	At     time.Duration // since the boot; 0 if that was before the record began
	Parent *Birth        // nil if unknown
	depth  int
}

// Is reports whether it is that process, rather than another with its PID.
func (b *Birth) Is(id proc.ID) bool {
	if b == nil || b.PID != id.PID {
		return false
	} else if b.At == 0 {
		return id.Started() <= time.Duration(machine().began.Load())
	}
	return b.At >= id.Started() && b.At < id.Started()+forkTime
}

// Watch begins the record, which lasts as long as this process. It returns why there is none.
func Watch() error { return machine().refusal }

// Missed reports whether forks have outrun the record since a time.
func Missed(since time.Duration) bool {
	r := machine()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catchUp()
	return r.missedAt > since
}

// Of returns a process's birth, or nil if that is not known.
func Of(id proc.ID) *Birth {
	r := machine()
	r.mu.Lock()
	r.catchUp()
	b := r.latest[id.PID]
	r.mu.Unlock()
	if !b.Is(id) {
		return nil
	}
	return b
}

// Line returns the latest birth with a PID and those of its ancestors, for as long as
// each is known to be its Parent's own child.
func Line(pid int) (line []*Birth) {
	r := machine()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.catchUp()
	for b := r.latest[pid]; b != nil && b.Parent != nil && b.depth < maxDepth; b = b.Parent {
		line = append(line, b)
	}
	return line
}

type record struct {
	began   atomic.Int64 // since the boot
	rings   []ring
	refusal error

	mu       sync.Mutex
	latest   map[int]*Birth // by PID
	sweepAt  int
	missedAt time.Duration
}

var machine = sync.OnceValue(func() *record {
	r := &record{latest: map[int]*Birth{}, sweepAt: sweepEvery}
	var ready []unix.PollFd
	for cpu := 0; ; cpu++ {
		if ring, err := openRing(cpu); err == nil {
			r.rings, ready = append(r.rings, ring), append(ready, unix.PollFd{Fd: int32(ring.fd), Events: unix.POLLIN})
		} else if err != unix.ENODEV { // which is for a processor that is offline
			if len(r.rings) == 0 {
				r.refusal = os.NewSyscallError("perf_event_open", err)
			}
			break
		}
	}
	if r.began.Store(int64(shared.Now())); len(ready) > 0 {
		go r.follow(ready)
	}
	return r
})

func (r *record) follow(ready []unix.PollFd) {
	for {
		_, _ = unix.Poll(ready, -1) // an early return does no harm
		r.mu.Lock()
		r.catchUp()
		if len(r.latest) >= r.sweepAt {
			r.sweep()
		}
		r.mu.Unlock()
	}
}

// catchUp stops at the present, or it could take a child's fork on one processor and
// miss that child's birth on another.
func (r *record) catchUp() {
	var forks []fork
	now := shared.Now()
	for _, ring := range r.rings {
		if ring.isFull() {
			r.missedAt = now
		}
		forks = ring.take(forks, now)
	}
	r.addAll(forks)
}

func (r *record) addAll(forks []fork) {
	slices.SortFunc(forks, func(a, b fork) int { return cmp.Compare(a.at, b.at) })
	for _, f := range forks {
		r.add(f)
	}
}

func (r *record) add(f fork) {
	parent := r.latest[f.parent]
	if parent == nil {
		parent = &Birth{PID: f.parent}
		r.latest[f.parent] = parent
	} else if parent.depth == maxDepth {
		parent = parent.Parent
	}
	r.latest[f.child] = &Birth{PID: f.child, At: f.at, Parent: parent, depth: parent.depth + 1}
}

// sweep forgets those that have exited, except as ancestors.
func (r *record) sweep() {
	exited := maps.Clone(r.latest)
	maps.DeleteFunc(exited, func(pid int, _ *Birth) bool { return pid == 0 || unix.Kill(pid, 0) != unix.ESRCH })
	r.catchUp() // with their last forks
	maps.DeleteFunc(r.latest, func(pid int, b *Birth) bool { return exited[pid] == b })
	r.sweepAt = len(r.latest) + sweepEvery
}
