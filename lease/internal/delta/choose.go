package delta

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// choose returns a host ID whose slot was free or dead a moment ago, watching
// silent slots for as long as it takes to tell.
func (j *joiner) choose(ctx context.Context) (uint64, error) {
	first := map[uint64]slotBytes{} // what each slot held when the watch began
	for round := 0; ; round++ {
		hosts, err := j.candidates()
		if err != nil {
			return 0, err
		}
		if id, ok := j.best(hosts); ok {
			return id, nil
		}
		var soonest *Host
		for i, h := range hosts {
			if round == 0 {
				first[h.ID] = h.raw
			}
			if h.Problem == nil && h.raw == first[h.ID] && (soonest == nil || remaining(h) < remaining(*soonest)) {
				soonest = &hosts[i]
			}
		}
		if soonest == nil {
			return 0, j.refusal(hosts)
		}
		if round == 0 {
			j.report(fmt.Sprintf("%q has not given up host ID %d; watching for up to %v to see whether it is alive",
				soonest.Slot.Name, soonest.ID, remaining(*soonest).Round(time.Second)))
		}
		if err := env.Sleep(ctx, j.space.env, min(j.Timeouts.IO/2, time.Second)); err != nil {
			return 0, err
		}
	}
}

func remaining(h Host) time.Duration { return h.Timeouts.Dead() - h.Silent }

func (j *joiner) candidates() ([]Host, error) {
	// Reading the others too tells us who is alive by the time we have joined.
	hosts, err := j.space.Hosts(j.Limit, j.Timeouts.IO)
	if err == nil && j.ID != 0 {
		hosts = hosts[:1]
		hosts[0], err = j.space.Host(j.ID, j.Timeouts.IO)
	}
	for i := range hosts {
		hosts[i] = forClaiming(hosts[i])
	}
	return hosts, err
}

// CheckClaim returns why a sound slot cannot be claimed, whoever has it.
func CheckClaim(id uint64, slot ondisk.Slot) error {
	switch {
	case slot.Garbled: // and its T times a join
		return fmt.Errorf("the slot of host %d is %w: its timeouts fail their checksum", id, errs.ErrDamaged)
	case slot.Owner.Generation > math.MaxInt64:
		return fmt.Errorf("the slot of host %d is %w: its generation cannot rise any further", id, errs.ErrDamaged)
	}
	return nil
}

func forClaiming(h Host) Host {
	if err := CheckClaim(h.ID, h.Slot); h.Problem == nil && err != nil {
		h.Liveness, h.Problem = Unknown, err
	}
	return h
}

// best picks at random within the best class of slot, so that hosts that start
// together seldom collide.
func (j *joiner) best(hosts []Host) (uint64, bool) {
	var ours, unused, free, dead []uint64
	for _, h := range hosts {
		switch {
		case j.inherits(h), h.Liveness == Free && h.Slot.Name == j.Name:
			ours = append(ours, h.ID)
		case h.Liveness == Free && h.Slot.Owner.Generation == 0:
			unused = append(unused, h.ID)
		case h.Liveness == Free:
			free = append(free, h.ID)
		case h.Liveness == Dead:
			dead = append(dead, h.ID)
		}
	}
	for _, ids := range [][]uint64{ours, unused, free, dead} {
		if len(ids) > 0 {
			return ids[j.space.env.Random()%uint64(len(ids))], true
		}
	}
	return 0, false
}

// inherits reports whether nobody has used the slot since this very process.
// A name would not prove that, since machines get cloned; nor would a later
// write of ours, which may have landed on a successor's record.
func (j *joiner) inherits(h Host) bool {
	return j.Previous != nil && j.Previous.wroteLast(h.raw)
}

func (j *joiner) refusal(hosts []Host) error {
	if j.ID == 0 {
		return fmt.Errorf("%w: none of the %d host IDs is free; unmount on another host", errs.ErrNoHostID, j.Limit)
	}
	if hosts[0].Problem != nil {
		return hosts[0].Problem
	}
	return inUse(hosts[0])
}

func inUse(h Host) error {
	return fmt.Errorf("%w: host ID %d is in use by %q; choose another, or let leasefs choose", errs.ErrNoHostID, h.ID, h.Slot.Name)
}
