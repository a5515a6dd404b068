package lease

import (
	"errors"
	"fmt"
	"slices"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// nativeReferee is what a native storm's referee remembers.
type nativeReferee struct {
	jobs      []*job
	pins      []*stormPin
	runs      map[Resource]stormRun
	histories map[string]*history
	owners    map[nlayout.Owner]*sim.Host
	epoch     int // counts restores of every disk
}

func newNativeReferee() nativeReferee {
	return nativeReferee{runs: map[Resource]stormRun{}, histories: map[string]*history{}, owners: map[nlayout.Owner]*sim.Host{}}
}

// history is that of a name.
type history struct {
	token    uint64
	resource Resource // the last that was granted
	parent   Resource // of that, once it has been seen
	lives    int
	removals int      // that may have taken effect
	values   []string // what it may hold
	// unsure has a SetValue that has not succeeded, so for that host the value is old or new.
	unsure *membership
}

// job is the work under one lease.
type job struct {
	*membership
	lease  *Lease
	name   string
	shared bool
	seated bool // it is shared only with others that are
}

func (s *nativeStorm) history(name string) *history {
	if s.histories[name] == nil {
		s.histories[name] = &history{}
	}
	return s.histories[name]
}

func (s *nativeStorm) violate(rule, what string) {
	err := fmt.Errorf("%s: %s", rule, what)
	s.say("").Printf("VIOLATION of %v", err)
	s.world.Fail(err)
}

// active reports whether the job may be running: up to 8T + W after its host's last
// renewal, on the fastest clock that there can be.
func (j *job) active() bool {
	d := j.daemon
	limit := (&sim.Host{Drift: maxDrift}).TrueTime(d.timeouts.Dead()) - time.Microsecond
	return !d.stopped && d.world.Now() >= d.excusedUntil && d.host.TrueTime(j.grants.Term.Health().Age) < limit
}

// judged reports whether what the job reads and writes is promised.
func (j *job) judged() bool {
	d := j.daemon
	return j.active() && d.scenario != paused && d.epoch == 0 && d.history(j.name).resource == j.lease.Resource()
}

func (s *nativeStorm) granted(j *job) {
	h, r, token := s.history(j.name), j.lease.Resource(), j.lease.Token()
	s.say(j.daemon.label).Printf("has %s (life %d, area %d) with token %d", j.name, r.r.Life, r.place().Offset, token)
	if s.grants++; !slices.Contains(s.jobs, j) {
		s.jobs = append(s.jobs, j)
	}
	if !j.active() {
		return
	}
	s.checkExclusion()
	s.checkPins(j.name)
	if s.checkOnMajority(j); j.seated {
		s.count(seatGranted)
	}
	if slices.ContainsFunc(s.jobs, func(o *job) bool { return o.name == j.name && o.daemon.crashed }) {
		s.count(takeover)
	}
	if !j.shared {
		if token <= h.token || token >= 1<<53 {
			s.violate("tokens", fmt.Sprintf("%s has token %d for %s, after %d", j.daemon.label, token, j.name, h.token))
		}
		h.token = token
	}
	if !j.shared || h.unsure != j.membership {
		h.unsure = nil
	}
	// A sharer that joins a local hold takes the record as that left it.
	if !s.scenario.restores() && s.scenario != paused && j.lease.Context().Err() == nil && (!j.shared || h.unsure == nil) {
		s.checkSettled(j)
	}
	if r == h.resource || s.epoch > 0 {
		return
	} else if r.r.Life < h.resource.r.Life || h.lives > h.removals {
		s.violate("names", fmt.Sprintf("%s has life %d after %d; that makes %d, with %d removals", j.name, r.r.Life, h.resource.r.Life, h.lives+1, h.removals))
	}
	h.resource, h.parent, h.lives, h.values, h.unsure = r, Resource{}, h.lives+1, []string{""}, nil
}

func (s *nativeStorm) released(j *job) {
	s.say(j.daemon.label).Printf("releases %s", j.name)
	s.jobs = slices.DeleteFunc(s.jobs, func(o *job) bool { return o == j })
}

func (s *nativeStorm) checkExclusion() {
	for i, a := range s.jobs {
		holders := 1
		for _, b := range s.jobs[:i] {
			if a.name != b.name || !a.active() || !b.active() {
				continue
			}
			if holders++; !a.shared || !b.shared || a.seated != b.seated || a.seated && holders > s.seats || a.lease.Resource() != b.lease.Resource() {
				s.violate("exclusion", fmt.Sprintf("%s and %s both hold %s", a.daemon.label, b.daemon.label, a.name))
			}
		}
	}
}

func (j *job) propose(value string) {
	if h := j.daemon.history(j.name); j.judged() {
		h.values, h.unsure = append(h.values, value), j.membership
	}
}

func (j *job) committed(value string) {
	if h := j.daemon.history(j.name); j.judged() {
		h.values, h.unsure = []string{value}, nil
	}
}

func (j *job) read(value string) {
	j.daemon.say(j.daemon.label).Printf("reads %q from %s", value, j.name)
	switch h := j.daemon.history(j.name); {
	case !j.judged():
	case !slices.Contains(h.values, value):
		j.daemon.violate("values", fmt.Sprintf("%s reads %q from %s, not one of %q", j.daemon.label, value, j.name, h.values))
	case h.unsure == nil:
		h.values = []string{value}
	}
}

// checkParent sees that a child's directory is there, and has been the same throughout.
func (j *job) checkParent() {
	d := j.daemon
	dir, err := d.ls.Lookup(stormDir)
	if h := d.history(j.name); !j.judged() {
		return
	} else if errors.Is(err, ErrNotFound) || err == nil && h.parent != (Resource{}) && h.parent != dir {
		d.violate("directories", fmt.Sprintf("%s has outlived its directory", j.name))
	} else if err == nil {
		h.parent = dir
	}
}

func (s *nativeStorm) checkListing(all []Resource) {
	for i := 1; i < len(all); i++ {
		if all[i].Name() == all[i-1].Name() {
			s.violate("names", fmt.Sprintf("%s is listed twice", all[i].Name()))
		}
	}
}

// joined sees that no two hosts have one ID. A clone takes the other for its own last boot, and
// a damaged heartbeat hides its ID.
func (d *daemon) joined() {
	for _, o := range d.daemons {
		switch t := o.membership; {
		case o == d || t == nil || t.Context().Err() != nil:
		case d.scenario == cloned && o.host.Machine() == d.host.Machine():
			d.count(clonesJoined)
		case d.scenario < paused && d.happened[nativeFaultNames[flippedBit]] == 0 && t.grants.Term.Health().Age < o.timeouts.Fail() && t.grants.Owner().Host == d.membership.grants.Owner().Host:
			d.violate("IDs", fmt.Sprintf("%s and %s both have host ID %d", o.label, d.label, t.grants.Owner().Host))
		}
	}
}
