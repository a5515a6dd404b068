package sanlock

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
)

// wholeMemory is how long an area outside the index passes for a whole resource,
// other than for a ballot.
const wholeMemory = time.Second

func labelled(d quorum.Disk) diskset.Disk {
	return diskset.Disk{Device: d.Device, Offset: d.Offset, Label: d.String()}
}

// setOf is for a resource on several disks.
func (ls *Lockspace) setOf(r grant.Resource) *diskset.Set {
	s := &ls.sets
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.several == nil {
		s.several = map[grant.Resource]*diskset.Set{}
	}
	if s.several[r] == nil {
		var disks []diskset.Disk
		for _, d := range r.Copies() {
			disks = append(disks, labelled(d))
		}
		s.several[r] = diskset.New(ls.env, ls.info.Name, r.Name, disks, ls.info.IOTimeout)
		if ls.around != nil {
			s.several[r].Report = func(err error) {
				ls.around.Report(fmt.Sprintf("a disk of resource %q does not count: %v", r.Name, err))
			}
		}
	}
	return s.several[r]
}

// ballotDisks returns r's disks such that only the members of its set work.
func (ls *Lockspace) ballotDisks(r grant.Resource) []quorum.Disk {
	if r.Replicated() {
		return ls.setOf(r).Disks()
	}
	return r.Copies()
}

// checkWhole fails if r is a single area that is, or may be, one of several disks.
// It believes an answer that is younger than memory; in the index, one of any age,
// so that grants there cost no more.
func (ls *Lockspace) checkWhole(r grant.Resource, memory time.Duration) error {
	if r.Replicated() {
		return nil
	}
	now := ls.env.Now()
	if at, ok := ls.sets.recall(r); ok && (now-at < memory || ls.indexed(r)) {
		return nil
	}
	err := labelled(r.Place()).CheckWhole(ls.info.IOTimeout)
	ls.sets.note(r, now, err == nil)
	return err
}

// AssumeWhole spares the read which shows that r is not one of several disks. It is
// for the simulator, which sets scenes that discovery cannot.
func (ls *Lockspace) AssumeWhole(r grant.Resource) { ls.sets.note(r, 0, true) }

// checkCopies fails if the disks given for a resource are seen not to be a whole
// set, and marks those that have no marks. Disks that fail or hang do not keep the
// host out: they are checked before they count.
func (ls *Lockspace) checkCopies() error {
	ls.sets.mu.Lock()
	clear(ls.sets.whole)
	ls.sets.mu.Unlock()
	names := slices.Sorted(maps.Keys(ls.names.given))
	outcomes, tasks := make([]error, len(names)), make([]<-chan struct{}, len(names))
	for i, name := range names {
		r := ls.names.given[name]
		check := func() error { return ls.checkWhole(r, 0) }
		if r.Replicated() {
			check = ls.setOf(r).Adopt
		}
		tasks[i] = ls.env.Go(func() { outcomes[i] = check() })
	}
	deadline := ls.env.Now() + ls.info.IOTimeout
	for i, task := range tasks {
		if ls.env.Wait(max(deadline-ls.env.Now(), 0), task); env.Closed(task) && diskset.Refused(outcomes[i]) {
			return fmt.Errorf("resource %q is %w", names[i], outcomes[i])
		}
	}
	return nil
}
