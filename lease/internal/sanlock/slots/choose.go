package slots

import (
	"context"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// choose returns a slot that could be had a moment ago, watching
// silent slots for as long as it takes to tell.
func (j *joiner) choose(ctx context.Context) (chosen Host, err error) {
	first := map[uint64]slotBytes{} // what each slot held when the watch began
	err = j.space.watch(ctx, min(j.Timeouts.IO/2, time.Second), func(again bool) (done bool, err error) {
		hosts, err := j.candidates()
		if err != nil {
			return false, err
		}
		if chosen, done = j.best(hosts); done {
			return true, nil
		}
		var soonest *Host
		for i, h := range hosts {
			if !again {
				first[h.ID] = h.raw
			}
			if h.Problem == nil && h.raw == first[h.ID] && j.remaining(h) >= 0 && (soonest == nil || j.remaining(h) < j.remaining(*soonest)) {
				soonest = &hosts[i]
			}
		}
		if soonest == nil {
			return false, j.refusal(hosts, first)
		}
		if !again {
			j.report(fmt.Sprintf("%q has not given up host ID %d; watching for up to %v to see whether it is alive",
				soonest.Slot.Name, soonest.ID, j.remaining(*soonest).Round(time.Second)))
		}
		return false, nil
	})
	return chosen, err
}

// remaining is how much longer a silent slot is worth watching. Another machine's
// is watched only to tell the user why it cannot be had.
func (j *joiner) remaining(h Host) time.Duration {
	if !j.entitled(h) {
		return h.Timeouts.Heard() - h.Silent
	}
	return h.Timeouts.Dead() - h.Silent
}

func (j *joiner) candidates() (hosts []Host, err error) {
	if !j.plain {
		// Reading the others too tells us who is alive by the time we have joined.
		hosts, err = j.space.Hosts(j.Limit, j.Timeouts.IO)
	}
	if err == nil && j.ID != 0 {
		hosts = make([]Host, 1)
		hosts[0], err = j.space.Host(j.ID, j.Timeouts.IO)
	}
	for i := range hosts {
		hosts[i] = forClaiming(hosts[i])
	}
	return hosts, err
}

// checkClaim returns why a sound slot cannot be claimed, whoever has it.
func checkClaim(id uint64, slot ondisk.Slot) error {
	switch {
	case slot.Garbled: // and its T times a join
		return fmt.Errorf("the slot of host %d is %w: its timeouts fail their checksum", id, errs.ErrDamaged)
	case slot.Owner.Generation > math.MaxInt64:
		return fmt.Errorf("the slot of host %d is %w: its generation cannot rise any further", id, errs.ErrDamaged)
	}
	return nil
}

func forClaiming(h Host) Host {
	if err := checkClaim(h.ID, h.Slot); h.Problem == nil && err != nil {
		h.Liveness, h.Problem = delta.Unknown, err
	}
	return h
}

// best picks at random within the best class of slot, so that hosts that start
// together seldom collide.
func (j *joiner) best(hosts []Host) (Host, bool) {
	var ours, unused, free, dead []*Host
	for i, h := range hosts {
		switch {
		case j.inherits(h), h.Liveness == delta.Free && (h.Slot.Name == j.Name || j.Previous != nil && h.ID == j.Previous.owner.Host):
			ours = append(ours, &hosts[i])
		case h.Liveness == delta.Free && h.Slot.Owner.Generation == 0:
			unused = append(unused, &hosts[i])
		case h.Liveness == delta.Free:
			free = append(free, &hosts[i])
		case j.reclaims(h):
			dead = append(dead, &hosts[i])
		}
	}
	for _, class := range [][]*Host{ours, unused, free, dead} {
		if len(class) > 0 {
			return *class[j.space.env.Random()%uint64(len(class))], true
		}
	}
	return Host{}, false
}

// inherits reports whether nobody has used the slot since this very process.
// A name would not prove that, since machines get cloned; nor would a later
// write of ours, which may have landed on a successor's record.
func (j *joiner) inherits(h Host) bool {
	return j.Previous != nil && h.ID == j.Previous.owner.Host && (j.Previous.wroteLast(h) || j.space.restored(h)) && !h.displaces()
}

func (j *joiner) refusal(hosts []Host, first map[uint64]slotBytes) error {
	silent := slices.IndexFunc(hosts, func(h Host) bool { return h.Problem == nil && h.raw == first[h.ID] })
	switch {
	case j.ID == 0 && silent >= 0:
		return fmt.Errorf("%w; none of the %d host IDs is free", j.notGivenUp(hosts[silent]), j.Limit)
	case j.ID == 0:
		return fmt.Errorf("%w: none of the %d host IDs is free; unmount on another host", errs.ErrNoHostID, j.Limit)
	case silent >= 0:
		return j.notGivenUp(hosts[silent])
	case hosts[0].Problem != nil:
		return hosts[0].Problem
	case j.Forget:
		return fmt.Errorf("%w: host %d (%q) is alive; unmount it instead", errs.ErrNoHostID, hosts[0].ID, hosts[0].Slot.Name)
	}
	return &InUseError{hosts[0]}
}

// InUseError reports that another host has the slot. It is errs.ErrNoHostID.
type InUseError struct{ Host Host }

func (e *InUseError) Error() string {
	return fmt.Sprintf("%v: host ID %d is in use by %q; choose another, or let leasefs choose", errs.ErrNoHostID, e.Host.ID, e.Host.Slot.Name)
}

func (e *InUseError) Unwrap() error { return errs.ErrNoHostID }
