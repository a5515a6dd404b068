package holders

import (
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
	loose   func(Hold, proc.Process) bool
	quiet   bool // nobody is recorded
	blind   bool // someone could not be
	changed bool
}

func (t *Tracker) newSurvey(holds []Hold) *survey {
	s := &survey{Tracker: t, holds: map[uint64][]Hold{}, all: map[int]sighting{}, quiet: t.prune() == 0, began: time.Now()}
	clear(t.shares)
	t.noteMembers()
	t.held = t.held[:0]
	for _, h := range holds {
		t.held = append(t.held, file{t.scope.Device, h.Inode}.inJob())
		if h.Brand != 0 {
			t.follow(requestJob(h.Brand))
		}
		t.pinner.all.requestsFor(file{t.scope.Device, h.Inode}, func(j job) { t.follow(j) })
		// Another lockspace's signal may have closed it, leaving children with that one's brand.
		if !t.entangled && byLockspace(t.scope.Brand) && !t.found[h.identity()] {
			t.entangled = t.pinner.all.Pinned(t.scope.Device, h.Inode)
		}
		if !h.Closed {
			s.holds[h.Inode] = append(s.holds[h.Inode], h)
		}
		if h.Pending {
			s.pending = append(s.pending, h.Takers[0])
		}
	}
	slices.Sort(t.held)
	return s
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
					s.guessed[h.identity()] = true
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
	if s.follows(p.brand) {
		s.record(p, p.brand.authority)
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
			s.blind = s.blind || err != unix.ESRCH
			return
		}
		t = &tracked{Process: p.Process, pidfd: pidfd, authority: authority}
		s.tracked[p.ID], s.quiet, s.changed = t, false, true
	}
	if !t.ours || t.authority != anyone {
		authority = s.widen(p.Process, authority)
	}
	// Passing a descriptor must not get another user's process killed.
	if !t.ours && authority != anyone && !runsAs(p.PID, authority) {
		return
	}
	s.enlist(t, p)
	if t.ours && (t.authority == anyone || authority != anyone) {
		return
	}
	t.authority, t.ours, s.changed = authority, true, true
	if s.killing {
		t.signal(unix.SIGKILL)
	}
	// Another's brand stays, since that one knows its orphans by it.
	if p.brand.stopper == 0 || p.brand.stopper == s.scope.Brand {
		brand{s.scope.Brand, authority, t.job}.apply(p.PID)
	}
}

func runsAs(pid int, user uint32) bool {
	status, err := proc.ReadStatus(pid)
	return err == nil && status.RunsAs(user)
}
