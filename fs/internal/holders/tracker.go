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
	// Brand is from NewBrand or NewRequestBrand.
	Brand uint32
	// Daemon is never signalled, nor is descent traced from it.
	Daemon proc.ID
}

// CloseLag is ample time for the daemon to hear of a close.
const CloseLag = 300 * time.Millisecond

// SureScans is how many scans in a row must find nobody: a fork can be slow to show.
const SureScans = 2

// anyone is the authority of root's holds, and over a taker's descendants.
const anyone = 0

// Tracker records holders, and keeps them recorded until they exit.
type Tracker struct {
	// Resting says that no signal is due, so leases that the holders take from now
	// on need no pin.
	Resting bool
	// Unhurried, if set, says whether a scan may go on for longer without putting off a signal.
	Unhurried func() bool

	scope   Scope
	self    int
	pinner  *Pinner
	killing bool
	scanned bool // signals may have made orphans since
	tracked map[proc.ID]*tracked
	found   map[Hold]bool        // holds whose own descriptor has been seen
	guessed map[Hold]bool        // those for which one without the mark has been
	seenAt  map[uint64]time.Time // when an inode last showed any holding descriptor

	jobs      map[job]*followed
	shares    map[job]bool // whether each had pinned any of held in this scan
	held      []int64      // the holds' files, for pinnedFor
	pinCount  int          // of all that it has set
	entangled bool         // another lockspace may have branded our holders
}

type tracked struct {
	proc.Process
	pidfd     int
	authority uint32 // the user whose processes may be signalled, or anyone
	ours      bool   // within that authority
	job       job    // unknown until it is ours
	warned    bool   // has had SIGTERM
}

// NewTracker returns a tracker that has recorded nobody.
func NewTracker(s Scope, p *Pinner) *Tracker {
	return &Tracker{
		scope: s, self: unix.Getpid(), pinner: p, tracked: map[proc.ID]*tracked{},
		found: map[Hold]bool{}, guessed: map[Hold]bool{}, seenAt: map[uint64]time.Time{},
		jobs: map[job]*followed{}, shares: map[job]bool{},
	}
}

// Close forgets the holders, and takes their pins away.
func (t *Tracker) Close() {
	for _, p := range t.tracked {
		unix.Close(p.pidfd)
	}
	for j := range t.jobs {
		t.unpin(j)
	}
	clear(t.tracked)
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
	s := t.newSurvey(holds)
	known := len(t.found) + len(t.guessed) + len(t.seenAt)
	unpinning := t.mayUnpin()
	complete := scan(func(p sighting) {
		s.all[p.PID] = p
		s.consider(p) // at once, or a short-lived process would get away
	}, func() time.Duration {
		if s.quiet && len(s.holds) == 0 || unpinning && t.Unhurried != nil && t.Unhurried() {
			return lastChaseTime
		}
		return chaseTime
	})
	s.loose = func(h Hold, p proc.Process) bool {
		return !t.found[h.identity()] && (stillOpen && s.began.Sub(t.seenAt[h.Inode]) > CloseLag || s.underTaker(h, p))
	}
	s.settle()
	t.scanned = true
	complete = complete && !s.blind
	t.unpinEnded(complete)
	return Result{Clear: complete && s.quiet, NewHold: len(t.found)+len(t.guessed)+len(t.seenAt) > known}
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
