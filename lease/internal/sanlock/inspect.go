package sanlock

import (
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// area returns the resource as ballots see it.
func (ls *Lockspace) area(r grant.Resource) *paxos.Area {
	return &paxos.Area{
		Disks:     ls.ballotDisks(r),
		Lockspace: ls.info.Name,
		Name:      r.Name,
		Timeout:   ls.info.IOTimeout,
		Geometry:  ls.storage.Geometry,
		Lanes:     &ls.lanes,
		Scratch:   &ls.scratch,
		NumHosts:  int(ls.numHosts.Load()),
	}
}

// onArea runs an operation on r's area, and looks r up if the area is not r's:
// what is left of a deleted resource looks like damage.
func onArea(exists func() error, op func() error) error {
	// The name can be made again in the same area, between the two.
	const tries = 3
	for try := 1; ; try++ {
		err := op()
		if !errors.Is(err, errs.ErrDamaged) {
			return err
		}
		if gone := exists(); errors.Is(gone, errs.ErrNotFound) {
			return gone
		}
		if flaw, ok := errors.AsType[*ondisk.Flaw](err); !ok || !flaw.Replaced || try == tries {
			return err
		}
	}
}

// onArea is the same for a resource that the catalog lists.
func (ls *Lockspace) onArea(r grant.Resource, op func() error) error {
	return onArea(func() error { return ls.checkExists(r) }, op)
}

// observer returns what notes the reads of a resource.
func (ls *Lockspace) observer(name string) func(uint64, []ondisk.Owner) {
	return func(lver uint64, holders []ondisk.Owner) {
		ls.space.SawLver(lver)
		held := slices.ContainsFunc(holders, func(o ondisk.Owner) bool { return !ls.space.IsOurs(o) })
		ls.memory.change(name, func(s *sighting) {
			if lver >= s.lver {
				s.lver, s.held = lver, held
			}
		})
	}
}

func (ls *Lockspace) Inspect(r grant.Resource) (format.Status, error) {
	unusable := ls.usable(r)
	if errors.Is(unusable, errs.ErrInvalid) || errors.Is(unusable, blockio.ErrTimeout) {
		return format.Status{}, unusable
	}
	var found paxos.Status
	err := ls.onArea(r, func() (err error) {
		area := ls.area(r)
		area.Observe = ls.observer(r.Name)
		found, err = area.Inspect()
		return err
	})
	if unusable != nil {
		found.Holds, found.Waiters, err = nil, nil, unusable
	}
	if err != nil && !errs.IsFlaw(err) {
		return format.Status{}, err
	}
	s := format.Status{Leader: found.Leader.ResourceFields(), Problem: err, Edition: found.Edition}
	for _, hold := range found.Holds {
		liveness, host, err := ls.space.Judge(hold.Owner, ls.info.IOTimeout)
		if errors.Is(err, errs.ErrDamaged) {
			s.Problem = err
			break
		} else if err != nil {
			return format.Status{}, err
		}
		s.Holds = append(s.Holds, format.Hold{
			Owner: hold.Owner, Shared: hold.Shared, Liveness: liveness, HostName: nameOf(hold.Owner, host), HeldFor: heldFor(found.Leader, hold, host),
			Process: grant.Process{PID: int(hold.Tag.PID), Command: hold.Tag.Command, Note: hold.Tag.Note},
		})
	}
	for _, owner := range found.Waiters {
		// The queue is a hint, so a waiter that cannot be judged is left out.
		if liveness, host, err := ls.space.Judge(owner, ls.info.IOTimeout); err == nil && !liveness.Gone() {
			s.Waiters = append(s.Waiters, format.Hold{Owner: owner, Liveness: liveness, HostName: nameOf(owner, host)})
		}
	}
	return s, nil
}

// nameOf returns the name in a slot only if that is the owner's own record.
func nameOf(owner ondisk.Owner, host slots.Host) string {
	if host.Slot.Owner != owner {
		return ""
	}
	return host.Slot.Name
}

// heldFor compares two timestamps from one life of one host, so from one clock.
func heldFor(l ondisk.Leader, hold paxos.Hold, host slots.Host) time.Duration {
	const century = 100 * 365 * 24 * 3600
	renewed := host.Slot.Timestamp
	if hold.Shared || host.Problem != nil || host.Slot.Owner != hold.Owner || renewed <= l.Timestamp || renewed-l.Timestamp > century {
		return 0
	}
	return time.Duration(renewed-l.Timestamp) * time.Second
}

func (ls *Lockspace) Value(r grant.Resource) ([]byte, error) {
	if err := ls.usable(r); err != nil {
		return nil, err
	}
	var value []byte
	err := ls.onArea(r, func() (err error) {
		value, err = ls.area(r).Value()
		return err
	})
	return value, err
}
