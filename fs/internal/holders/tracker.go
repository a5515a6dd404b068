package holders

import (
	"fmt"
	"math"
	"slices"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Scope is what a mount's holders have in common.
type Scope struct {
	Device uint64
	// Brand is a random non-zero number below 1<<31; see Tracker.
	Brand uint32
	// Daemon is never signalled, nor is descent traced from it.
	Daemon proc.ID
}

// anyone is the authority of root's holds, and over a taker's descendants.
const anyone = 0

// Tracker records holders, and keeps them recorded until they exit.
//
// A child can lose its parent between two scans. So each holder is also branded
// in its RLIMIT_LOCKS, which Linux does not enforce, and which every descendant
// inherits whatever it does next.
type Tracker struct {
	scope   Scope
	self    int
	killing bool
	tracked map[proc.ID]*tracked
	found   map[uint64]bool // inodes whose holding descriptor has been seen
	// unmarked are inodes where no descriptor had the mark at first. The holder
	// may have cleared it, so readers cannot be told apart.
	unmarked map[uint64]bool
	scanned  bool
}

type tracked struct {
	proc.Process
	pidfd     int
	authority uint32 // the user whose processes may be signalled, or anyone
	ours      bool   // within that authority
	warned    bool   // has had SIGTERM
}

// NewTracker returns a tracker that has recorded nobody.
func NewTracker(s Scope) *Tracker {
	return &Tracker{scope: s, self: unix.Getpid(), tracked: map[proc.ID]*tracked{}, found: map[uint64]bool{}, unmarked: map[uint64]bool{}}
}

// Close forgets the holders.
func (t *Tracker) Close() {
	for _, p := range t.tracked {
		unix.Close(p.pidfd)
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
func (t *Tracker) Scan(holds []Hold) Result {
	s := survey{Tracker: t, holds: map[uint64][]Hold{}, all: map[int]sighting{}, quiet: t.prune() == 0}
	for _, h := range holds {
		s.holds[h.Inode] = append(s.holds[h.Inode], h)
		if h.Pending {
			s.pending = append(s.pending, h.Taker)
		}
	}
	known := len(t.found)
	complete := scan(t.scope.Device, func(p sighting) {
		s.all[p.PID] = p
		s.consider(p) // at once, or a short-lived process would get away
	})
	for _, h := range holds {
		t.unmarked[h.Inode] = t.unmarked[h.Inode] || !t.scanned && !t.found[h.Inode]
	}
	// Again, now that every parent is known.
	for s.changed = true; s.changed; {
		s.changed = false
		for _, p := range s.all {
			s.consider(p)
		}
	}
	t.scanned = true
	return Result{Clear: complete && s.quiet, NewHold: len(t.found) > known}
}

// survey is one scan in progress.
type survey struct {
	*Tracker
	holds   map[uint64][]Hold // by inode
	pending []proc.ID
	all     map[int]sighting
	quiet   bool
	changed bool
}

func (s *survey) spared(p proc.Process) bool {
	return p.PID == 1 || p.PID == s.self || p.ID == s.scope.Daemon
}

func (s *survey) consider(p sighting) {
	if s.spared(p.Process) {
		return
	}
	for _, f := range p.files {
		for _, h := range s.holds[f.Inode] {
			if h.matches(f, h.Marked && !s.unmarked[h.Inode]) {
				s.found[h.Inode] = true
				s.record(p.Process, h.UID)
			}
		}
	}
	if slices.Contains(s.pending, p.ID) {
		s.record(p.Process, anyone)
	}
	if p.brand>>32 == uint64(s.scope.Brand) {
		s.record(p.Process, uint32(p.brand&math.MaxUint32))
	}
	if parent := s.tracked[s.parent(p.Process).ID]; parent != nil {
		s.record(p.Process, parent.authority)
	}
}

// parent returns the zero Process if the parent's PID has been reused since.
func (s *survey) parent(p proc.Process) proc.Process {
	if parent := s.all[p.Parent].Process; parent.Start <= p.Start {
		return parent
	}
	return proc.Process{}
}

// descendsFromTaker reports whether p is, or descends from, the taker of a hold by uid.
func (s *survey) descendsFromTaker(p proc.Process, uid uint32) bool {
	for range len(s.all) {
		if p.PID == 0 || s.spared(p) {
			break
		}
		for _, holds := range s.holds {
			if slices.ContainsFunc(holds, func(h Hold) bool { return h.UID == uid && h.Taker == p.ID }) {
				return true
			}
		}
		p = s.parent(p)
	}
	return false
}

func (s *survey) record(p proc.Process, authority uint32) {
	t := s.tracked[p.ID]
	fresh := t == nil
	if fresh {
		pidfd, err := Open(p.ID)
		if err != nil {
			// Gone, or else out of descriptors, which proves nothing.
			s.quiet = s.quiet && err == unix.ESRCH
			return
		}
		t = &tracked{Process: p, pidfd: pidfd, authority: authority}
		s.tracked[p.ID], s.quiet, s.changed = t, false, true
	} else if t.authority == anyone {
		return
	}
	if authority != anyone && s.descendsFromTaker(p, authority) {
		authority = anyone
	}
	if authority != anyone {
		// Passing a descriptor must not get another user's process killed.
		if status, err := proc.ReadStatus(p.PID); t.ours || err != nil || !status.RunsAs(authority) {
			return
		}
	}
	t.authority, t.ours, s.changed = authority, true, true
	if s.killing {
		t.signal(unix.SIGKILL)
	}
	// Where this is not allowed, only scans follow the process's children.
	brand := uint64(s.scope.Brand)<<32 | uint64(authority)
	_ = unix.Prlimit(p.PID, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: brand, Max: brand}, nil)
}

// Open returns a pidfd, or ESRCH if the process has exited or is only a thread.
func Open(id proc.ID) (int, error) {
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
