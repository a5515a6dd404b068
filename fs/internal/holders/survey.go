package holders

import (
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// survey is one scan in progress: it decides who is a holder.
type survey struct {
	*Tracker
	holds   map[uint64][]Hold // by inode
	pending []proc.ID
	all     map[int]sighting
	began   time.Time
	// loose admits descriptors without the mark, for holds that were never found.
	loose    func(Hold, proc.Process) bool
	anyBrand bool // those that other lockspaces are stopping count too
	quiet    bool
	changed  bool
}

func (s *survey) spared(p proc.Process) bool {
	return p.PID == 1 || p.PID == s.self || p.ID == s.scope.Daemon
}

// settle considers everyone again, now that every parent is known.
func (s *survey) settle() {
	for s.changed = true; s.changed; {
		s.changed = false
		for _, p := range s.all {
			s.consider(p)
		}
	}
}

func (s *survey) consider(p sighting) {
	if s.spared(p.Process) {
		return
	}
	for _, f := range p.files {
		for _, h := range s.holds[f.Inode] {
			if f.Device != s.scope.Device || f.Flags&unix.O_ACCMODE != h.Access {
				continue
			}
			switch {
			case h.Marked && !Holding(f.Flags):
				if s.loose != nil && s.loose(h, p.Process) {
					s.record(p, h.UID)
				}
			case !s.isAUsers(h, f, p.Process):
				// Sharers' descriptors look alike, so one does not vouch for another's.
				if s.seenAt[h.Inode] = s.began; len(s.holds[h.Inode]) == 1 || s.underTaker(h, p.Process) {
					s.found[h.identity()] = true
				}
				s.record(p, h.UID)
			}
		}
	}
	if slices.Contains(s.pending, p.ID) {
		s.record(p, anyone)
	}
	if brand := uint32(p.brand >> 32); s.brands[brand] || s.anyBrand && byLockspace(brand) {
		s.record(p, uint32(p.brand&math.MaxUint32))
	}
	if parent := s.tracked[s.parent(p.Process).ID]; parent != nil {
		s.record(p, parent.authority)
	}
}

// isAUsers reports whether a descriptor that fits a hold of root's is rather that
// of a user who shares the lease.
func (s *survey) isAUsers(h Hold, f proc.File, p proc.Process) bool {
	if h.UID != anyone || !h.Marked || h.Access != unix.O_RDONLY || f.Flags&rootMark != 0 || s.underTaker(h, p) {
		return false
	}
	return slices.ContainsFunc(s.holds[h.Inode], func(o Hold) bool { return o.UID != anyone && o.Access == h.Access })
}

// parent returns the zero Process if the parent's PID has been reused since.
func (s *survey) parent(p proc.Process) proc.Process {
	if parent := s.all[p.Parent].Process; parent.Start <= p.Start {
		return parent
	}
	return proc.Process{}
}

// underTaker reports whether p is, or descends from, a taker of the hold.
func (s *survey) underTaker(h Hold, p proc.Process) bool {
	for steps := len(s.all); steps > 0 && p.PID != 0 && !s.spared(p); steps-- {
		if slices.Contains(h.Takers[:], p.ID) {
			return true
		}
		p = s.parent(p)
	}
	return false
}

// widen returns anyone if p is under the taker of one of the user's holds.
func (s *survey) widen(p proc.Process, user uint32) uint32 {
	for _, holds := range s.holds {
		if user == anyone || slices.ContainsFunc(holds, func(h Hold) bool { return h.UID == user && s.underTaker(h, p) }) {
			return anyone
		}
	}
	return user
}

func (s *survey) record(p sighting, authority uint32) {
	t := s.tracked[p.ID]
	if t == nil {
		pidfd, err := openProcess(p.ID)
		if err != nil {
			// Gone, or else out of descriptors, which proves nothing.
			s.quiet = s.quiet && err == unix.ESRCH
			return
		}
		t = &tracked{Process: p.Process, pidfd: pidfd, authority: authority}
		s.tracked[p.ID], s.quiet, s.changed = t, false, true
	} else if t.authority == anyone {
		s.pin(p)
		return
	}
	if authority = s.widen(p.Process, authority); authority != anyone && !t.ours {
		// Passing a descriptor must not get another user's process killed.
		if status, err := proc.ReadStatus(p.PID); err != nil || !status.RunsAs(authority) {
			return
		}
	}
	if s.pin(p); t.ours && authority != anyone {
		return
	}
	t.authority, t.ours, s.changed = authority, true, true
	if s.killing {
		t.signal(unix.SIGKILL)
	}
	// Another lockspace's brand stays: its pins make us wait for those children.
	// So does a request's, which we follow too. Where branding is not allowed, only
	// scans follow them.
	switch theirs := uint32(p.brand >> 32); {
	case theirs != s.scope.Brand && byRequest(theirs):
		s.brands[theirs] = true
	case theirs == s.scope.Brand || !byLockspace(theirs):
		brand := uint64(s.scope.Brand)<<32 | uint64(authority)
		_ = unix.Prlimit(p.PID, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: brand, Max: brand}, nil)
	}
}

func (s *survey) pin(p sighting) {
	if s.Resting {
		return
	}
	if byRequest(s.scope.Brand) {
		s.requests.pin(p.files, s.scope.Brand)
	}
	if s.pins != nil {
		_ = s.pins.pin(p.files) // stopping must go ahead regardless
	}
}
