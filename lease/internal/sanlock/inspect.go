package sanlock

import (
	"errors"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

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
	s := format.Status{Leader: found.Leader.ResourceFields(), Problem: err}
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
