package holders

import (
	"cmp"
	"maps"
	"slices"
)

// finePins is how many pins a tracker gives to single jobs. The kernel walks through
// all pins to set one, while signals wait, and jobs that share leases multiply them.
const finePins = 512

// followed is a job whose processes are a tracker's holders.
type followed struct {
	pinned     map[file]bool // true if in the name of its crowds, and not its own
	crowds     []job         // those of all the lockspaces whose brands it has borne
	late       bool          // it showed after the first scan, and may be the orphan of any other
	emptyScans int           // in a row, that are sure to have seen none of them
}

// follows reports whether a brand makes a process one of our holders.
func (t *Tracker) follows(b brand) bool {
	switch {
	case b.stopper == 0:
		return false
	case b.stopper == t.scope.Brand:
		return true
	case b.job == unknownJob:
		return t.entangled // at worst it dies early, since a lockspace is stopping it
	case t.jobs[b.job] != nil:
		return true
	case t.sharesWith(b.job) || t.sharesWithCrowd(b.stopper):
		t.follow(b.job)
		return true
	}
	return false
}

// sharesWith asks the kernel once in a scan, since that can take two calls for each hold.
func (t *Tracker) sharesWith(j job) bool {
	shares, asked := t.shares[j]
	if !asked {
		shares = t.pinner.all.pinnedFor(j, t.held)
		t.shares[j] = shares
	}
	return shares
}

func (t *Tracker) sharesWithCrowd(stopper uint32) bool {
	return byLockspace(t.scope.Brand) && byLockspace(stopper) && t.sharesWith(crowdOf(stopper))
}

func (t *Tracker) follow(j job) *followed {
	if t.jobs[j] == nil {
		t.jobs[j] = &followed{pinned: map[file]bool{}, late: t.scanned}
	}
	return t.jobs[j]
}

// enlist puts a holder in a job, and pins the leases that it has or descends from.
func (s *survey) enlist(t *tracked, p sighting) {
	var leases []file
	for _, f := range p.files {
		if Holding(f.Flags) {
			leases = append(leases, file{f.Device, f.Inode})
		}
	}
	var related []job
	if t.ours {
		related = append(related, t.job)
	}
	parent := s.tracked[s.parent(p.Process).ID]
	if parent != nil && parent.ours {
		related = append(related, parent.job)
	}
	if p.brand.job != unknownJob {
		t.job = p.brand.job
	} else if !t.ours {
		t.job = s.newcomersJob(p, parent, leases)
	}
	for _, j := range related {
		if j != t.job {
			leases = slices.AppendSeq(leases, maps.Keys(s.jobs[j].pinned))
		}
	}
	s.pin(t.job, cmp.Or(p.brand.stopper, s.scope.Brand), leases)
	if p.brand.stopper != s.scope.Brand && byLockspace(p.brand.stopper) && byLockspace(s.scope.Brand) {
		s.entangled = true
	}
}

// newcomersJob is for a holder whose brand names none. The parent may be nil.
func (s *survey) newcomersJob(p sighting, parent *tracked, leases []file) job {
	switch {
	case p.brand.stopper != 0:
		return unknownJob // a new one would lack the pins of the one that it was in
	case byRequest(s.scope.Brand):
		return requestJob(s.scope.Brand)
	case s.scanned:
		return unknownJob // branding failed or came too late, and its parent may only have adopted it
	case parent == nil:
	case !parent.ours:
		return unknownJob
	case parent.job == unknownJob || !slices.ContainsFunc(leases, s.jobs[parent.job].lacks):
		return parent.job
	}
	return jobUnder(p.ID)
}

func (j *followed) lacks(f file) bool {
	_, pinned := j.pinned[f]
	return !pinned
}

func (s *survey) pin(j job, stopper uint32, leases []file) {
	followed := s.follow(j)
	if crowd := crowdOf(stopper); byLockspace(stopper) && !slices.Contains(followed.crowds, crowd) {
		followed.crowds = append(followed.crowds, crowd)
		for f, crowded := range followed.pinned {
			if crowded {
				s.pinner.count(crowd, f, +1)
			}
		}
	}
	for _, f := range leases {
		if s.Resting || !followed.lacks(f) {
			continue
		}
		s.pinCount++
		followed.pinned[f], s.changed = s.pinCount > finePins && byLockspace(stopper) && j < requestJobs, true
		s.countPin(j, f, +1)
	}
}

func (t *Tracker) countPin(j job, f file, change int) {
	names := []job{j}
	if t.jobs[j].pinned[f] {
		names = t.jobs[j].crowds
	}
	for _, name := range names {
		t.pinner.count(name, f, change)
	}
}

func (t *Tracker) unpin(j job) {
	for f := range t.jobs[j].pinned {
		t.countPin(j, f, -1)
	}
	clear(t.jobs[j].pinned)
}

// noteMembers keeps the scan under way from counting for any job that may have a process.
func (t *Tracker) noteMembers() {
	members := map[job]bool{}
	for _, p := range t.tracked {
		members[p.job] = true
		if j := t.jobs[p.job]; j != nil && j.late {
			members[unknownJob] = true
		}
	}
	for j, f := range t.jobs {
		if members[j] || members[unknownJob] {
			f.emptyScans = -1
		}
	}
}

// mayUnpin reports whether a job with pins has no known process left.
func (t *Tracker) mayUnpin() bool {
	for _, f := range t.jobs {
		if f.emptyScans >= 0 && len(f.pinned) > 0 {
			return true
		}
	}
	return false
}

// unpinEnded follows a scan. Another lockspace waits for our pins, with its
// watchdog running, and must not also wait for jobs that are nothing to it.
func (t *Tracker) unpinEnded(complete bool) {
	if byRequest(t.scope.Brand) {
		return // while it rests, a holder that moves to another job takes no pins along
	}
	t.noteMembers()
	for j, f := range t.jobs {
		if f.emptyScans++; !complete {
			f.emptyScans = 0
		}
		if f.emptyScans == SureScans {
			t.unpin(j)
		}
	}
}
