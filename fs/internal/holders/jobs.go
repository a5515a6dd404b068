package holders

import (
	"maps"
	"slices"
)

// followed is a job whose processes are a tracker's holders.
type followed struct {
	pinned     map[file]bool
	emptyScans int // in a row, that are sure to have seen none of them
}

// follows reports whether a brand makes a process one of our holders.
func (t *Tracker) follows(b brand) bool {
	switch {
	case b.stopper == 0:
		return false
	case b.stopper == t.scope.Brand || t.jobs[b.job] != nil:
		return true
	case b.job == unknownJob:
		return t.entangled // at worst it dies early, since a lockspace is stopping it
	case !t.unrelated[b.job] && t.pinner.all.pinnedFor(b.job, t.held):
		t.follow(b.job)
		return true
	}
	t.unrelated[b.job] = true
	return false
}

func (t *Tracker) follow(j job) *followed {
	if t.jobs[j] == nil {
		t.jobs[j] = &followed{pinned: map[file]bool{}}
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
	former, parents := t.job, unknownJob
	if parent := s.tracked[s.parent(p.Process).ID]; parent != nil {
		parents = parent.job
	}
	switch {
	case p.brand.job != unknownJob:
		t.job = p.brand.job
	case former != unknownJob:
	case byRequest(s.scope.Brand):
		t.job = requestJob(s.scope.Brand)
	case parents != unknownJob && !slices.ContainsFunc(leases, func(f file) bool { return !s.jobs[parents].pinned[f] }):
		t.job = parents
	default:
		t.job = jobUnder(p.ID)
	}
	t.stray = t.stray || p.brand.stopper != 0 && p.brand.job == unknownJob
	if p.brand.stopper != s.scope.Brand && byLockspace(p.brand.stopper) && byLockspace(s.scope.Brand) {
		s.entangled = true
	}
	for _, from := range []job{former, parents} {
		if from != unknownJob && from != t.job {
			leases = slices.AppendSeq(leases, maps.Keys(s.jobs[from].pinned))
		}
	}
	s.pin(t.job, leases)
}

func (s *survey) pin(j job, leases []file) {
	pinned := s.follow(j).pinned
	for _, f := range leases {
		if !s.Resting && !pinned[f] {
			pinned[f], s.changed = true, true
			s.pinner.count(j, f, +1)
		}
	}
}

func (t *Tracker) unpin(j job) {
	for f := range t.jobs[j].pinned {
		t.pinner.count(j, f, -1)
	}
	clear(t.jobs[j].pinned)
}

// noteMembers restarts the count of each job that may have a process.
func (t *Tracker) noteMembers() {
	anyJob := false
	for _, p := range t.tracked {
		if anyJob = anyJob || !p.ours || p.stray; p.ours {
			t.jobs[p.job].emptyScans = -1 // the scan under way does not count
		}
	}
	if anyJob {
		for _, f := range t.jobs {
			f.emptyScans = -1
		}
	}
}

// unpinEnded follows a scan. Another lockspace waits for our pins, with its
// watchdog running, and must not also wait for jobs that are nothing to it.
func (t *Tracker) unpinEnded(complete bool) {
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
