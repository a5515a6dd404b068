package holders

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Scope is what a mount's holders have in common.
type Scope struct {
	Device uint64
	// Brand is from NewBrand or NewRequestBrand; see Tracker.
	Brand uint32
	// Daemon is never signalled, nor is descent traced from it.
	Daemon proc.ID
}

// CloseLag is ample time for the daemon to hear of a close.
const CloseLag = 300 * time.Millisecond

// anyone is the authority of root's holds, and over a taker's descendants.
const anyone = 0

// Tracker records holders, and keeps them recorded until they exit.
//
// A child can lose its parent between two scans. So each holder is also branded
// in its RLIMIT_LOCKS, which Linux does not enforce, and which every descendant
// inherits whatever it does next.
type Tracker struct {
	// Resting says that no signal is due, so leases that the holders take from now
	// on need no pin.
	Resting bool

	scope    Scope
	self     int
	killing  bool
	tracked  map[proc.ID]*tracked
	found    map[Hold]bool        // holds whose own descriptor has been seen
	seenAt   map[uint64]time.Time // when an inode last showed any holding descriptor
	brands   map[uint32]bool      // its own, and those of requests for the same jobs
	requests requestPins
	pins     *Pins // nil if they cannot be had
}

type tracked struct {
	proc.Process
	pidfd     int
	authority uint32 // the user whose processes may be signalled, or anyone
	ours      bool   // within that authority
	warned    bool   // has had SIGTERM
}

// NewTracker returns a tracker that has recorded nobody.
func NewTracker(s Scope, runDir string) *Tracker {
	t := &Tracker{scope: s, self: unix.Getpid(), tracked: map[proc.ID]*tracked{}, found: map[Hold]bool{}, seenAt: map[uint64]time.Time{}}
	t.brands, t.requests = map[uint32]bool{s.Brand: true}, openRequestPins(runDir)
	if pins, err := OpenPins(runDir); err == nil {
		t.pins = pins
	}
	return t
}

// Close forgets the holders.
func (t *Tracker) Close() {
	for _, p := range t.tracked {
		unix.Close(p.pidfd)
	}
	clear(t.tracked)
	t.requests.file.Close()
	if t.pins != nil {
		t.pins.Close()
	}
}

// Result is the outcome of a scan.
type Result struct {
	// Clear says that no holder was seen, and that none can have been overlooked.
	Clear bool
	// NewHold says that some hold's descriptor was seen for the first time.
	NewHold bool
}

// Scan records the holders there are now.
//
// A hold whose descriptor has never been seen was either closed, or had its mark
// cleared by its holder. So unmarked descriptors count under its takers; and
// everywhere if stillOpen says that it cannot have been closed, once no sharer's
// descriptor is left that could be it.
func (t *Tracker) Scan(holds []Hold, stillOpen bool) Result {
	s := survey{Tracker: t, holds: map[uint64][]Hold{}, all: map[int]sighting{}, quiet: t.prune() == 0}
	s.began = time.Now()
	for _, h := range holds {
		if h.Brand != 0 {
			t.brands[h.Brand] = true
		}
		for _, brand := range t.requests.brands(t.scope.Device, h.Inode) {
			t.brands[brand] = true
		}
		// Another lockspace's signal may have closed it, leaving children with that one's brand.
		if byLockspace(t.scope.Brand) && !t.found[h.identity()] && t.pins != nil && t.pins.Pinned(t.scope.Device, h.Inode) {
			s.anyBrand = true
		}
		if !h.Closed {
			s.holds[h.Inode] = append(s.holds[h.Inode], h)
		}
		if h.Pending {
			s.pending = append(s.pending, h.Takers[0])
		}
	}
	known := len(t.found) + len(t.seenAt)
	complete := scan(func(p sighting) {
		s.all[p.PID] = p
		s.consider(p) // at once, or a short-lived process would get away
	}, func() time.Duration {
		if s.quiet && len(s.holds) == 0 {
			return lastChaseTime
		}
		return chaseTime
	})
	s.loose = func(h Hold, p proc.Process) bool {
		return !t.found[h.identity()] && (stillOpen && s.began.Sub(t.seenAt[h.Inode]) > CloseLag || s.underTaker(h, p))
	}
	s.settle()
	return Result{Clear: complete && s.quiet, NewHold: len(t.found)+len(t.seenAt) > known}
}

// openProcess returns a pidfd, or ESRCH if the process has exited or is only a thread.
func openProcess(id proc.ID) (int, error) {
	pidfd, err := unix.PidfdOpen(id.PID, 0)
	if err == unix.EINVAL || err == unix.ENOENT {
		err = unix.ESRCH
	}
	if err != nil {
		return -1, err
	}
	now, err := proc.Read(id.PID)
	if exited(pidfd) || err == nil && now.ID != id {
		err = unix.ESRCH
	}
	if err != nil {
		unix.Close(pidfd)
		return -1, err
	}
	return pidfd, nil
}

func exited(pidfd int) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return err == nil && n > 0
}

// prune forgets the holders that have exited, and returns how many are left.
func (t *Tracker) prune() int {
	for id, p := range t.tracked {
		if exited(p.pidfd) {
			unix.Close(p.pidfd)
			delete(t.tracked, id)
		}
	}
	return len(t.tracked)
}

// Terminate sends SIGTERM to each holder that has not had it.
func (t *Tracker) Terminate() {
	for _, p := range t.tracked {
		if !p.warned {
			p.warned = true
			p.signal(unix.SIGTERM)
		}
	}
}

// Kill sends SIGKILL to each holder, and to those that later scans find.
func (t *Tracker) Kill() {
	t.killing = true
	for _, p := range t.tracked {
		p.signal(unix.SIGKILL)
	}
}

func (p *tracked) signal(sig unix.Signal) {
	if p.ours {
		// A holder that cannot be signalled stays recorded, and Describe shows it.
		_ = unix.PidfdSendSignal(p.pidfd, sig, nil, 0)
	}
}

// Describe lists the holders that are left, for a log.
func (t *Tracker) Describe() []string {
	t.prune()
	var names []string
	for _, p := range t.tracked {
		name := fmt.Sprintf("%d (%s)", p.PID, p.Command)
		if !p.ours || unix.PidfdSendSignal(p.pidfd, 0, nil, 0) == unix.EPERM {
			name += ", which is another user's and is not signalled"
		}
		names = append(names, name)
	}
	slices.Sort(names)
	return names
}
