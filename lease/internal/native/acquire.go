package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// hold is a lease, and the claim through which its record is read and committed.
type hold struct {
	*area.Claim
	lease *grant.Lease
}

// release ignores an error: what was done under the lease stands or falls by itself, and a release is retried.
func (h hold) release() { _ = h.lease.Release() }

// take gets the lease of an area, with a ballot above the one given. It trusts r's entry.
func (h *Host) take(ctx context.Context, r grant.Resource, above uint64, o grant.Options) (hold, error) {
	if err := h.ls.problem(); err != nil {
		return hold{}, err
	}
	purpose := area.Purpose{Life: r.Life, Above: above, Brief: o.Brief && r.Life != 0, Limit: o.Slots, Amends: o.Lane == amendLane}
	c := h.blocks.NewClaim(areaOf(r), purpose, o.Process)
	l, err := h.grants.Take(ctx, r, c, o)
	return hold{c, l}, err
}

func (h *Host) Acquire(ctx context.Context, r grant.Resource, o grant.Options) (*grant.Lease, error) {
	if err := h.names.check(r); err != nil {
		return nil, err
	}
	if o.Slots != 0 {
		return h.takeSeat(ctx, r, o)
	} else if o.OncePer != 0 {
		return h.takeOnce(ctx, r, o)
	}
	held, err := h.takeNamed(ctx, r, o)
	return held.lease, err
}

// takeSeat gives each seat a local queue to itself.
func (h *Host) takeSeat(ctx context.Context, r grant.Resource, o grant.Options) (*grant.Lease, error) {
	o.Brief = true
	admitted, err := h.takeNamed(ctx, r, o)
	if err != nil {
		return nil, err
	}
	defer admitted.release()
	return h.grants.Take(ctx, r, admitted.NewSeat(o.Process), grant.Options{Process: o.Process, Shared: true, Lane: int64(admitted.Token())})
}

// takeOnce looks first, or a host for which the job is not due could keep out one for which it is.
func (h *Host) takeOnce(ctx context.Context, r grant.Resource, o grant.Options) (*grant.Lease, error) {
	v, err := h.names.scan(r)
	if err == nil && !v.InDoubt() {
		_, err = area.NextRun(area.StandingOf(v.Record(), r.Life).Run, h.ls.env.Wall(), o.OncePer, o.RetryFailed)
	}
	if err != nil && !errors.Is(err, errs.ErrNotFound) {
		return nil, fmt.Errorf("resource %q: %w", r.Name, cmp.Or(h.grants.Check(), err))
	}
	held, err := h.takeNamed(ctx, r, o)
	if err != nil {
		return nil, err
	} else if err := held.BeginRun(o.OncePer, o.RetryFailed); err != nil {
		held.release()
		return nil, fmt.Errorf("resource %q: %w", r.Name, err)
	}
	return held.lease, nil
}

// takeNamed gets the lease of a resource or a directory. It finishes any deletion that it finds.
func (h *Host) takeNamed(ctx context.Context, r grant.Resource, o grant.Options) (hold, error) {
	if err := h.confirm(ctx, r, o); err != nil {
		return hold{}, err
	}
	held, err := h.take(ctx, r, 0, o)
	if ended, ok := errors.AsType[*area.EndedError](err); ok {
		err = cmp.Or(h.unlist(ctx, r, ended.Highest, o), notFound(r.Name))
	}
	return held, err
}

// confirm makes sure that r's entry was committed. One that was not could be dropped
// under its holder, and the name made again in another area.
func (h *Host) confirm(ctx context.Context, r grant.Resource, o grant.Options) error {
	if h.names.isConfirmed(r) {
		return nil
	}
	if now, err := h.names.lookup(r.Name); err != nil || now != r {
		return cmp.Or(h.grants.Check(), err, notFound(r.Name))
	} else if h.names.isConfirmed(r) {
		return nil
	}
	return h.withBucket(ctx, r.Name, 0, o, func(b *bucket) error {
		if now, ok := b.find(r.Name); !ok || now != r {
			return notFound(r.Name)
		}
		h.names.confirm(r)
		return nil
	})
}

// takeBrief gets a lease that no live host keeps for long. So even a caller that may not
// wait does, for as long as an I/O may take.
func (h *Host) takeBrief(ctx context.Context, r grant.Resource, above uint64, caller grant.Options) (hold, error) {
	e := h.ls.env
	for began := e.Now(); ; {
		held, err := h.take(ctx, r, above, grant.Options{Brief: true, NoWait: caller.NoWait, Waiting: caller.Waiting})
		if !isHeld(err) || e.Now()-began > h.Set.Timeout {
			return held, err
		}
		if err := h.grants.SleepUntil(ctx, e.Now()+env.Jitter(e, min(max((e.Now()-began)/2, queue.MaxPoll/100), queue.MaxPoll))); err != nil {
			return hold{}, err
		}
	}
}

func (h *Host) Request(r grant.Resource, force bool) (hostID int, err error) {
	v, err := h.names.scan(r)
	if err = cmp.Or(h.grants.Check(), err); err != nil {
		return 0, fmt.Errorf("requesting %q: %w", r.Name, err)
	}
	for _, b := range holdsOf(h.Set, r, v) {
		if hold, _ := holdOf(h.Set, b); b.Mode == layout.Exclusive && !hold.Liveness.Gone() {
			return int(b.Host.Host), h.Member.Request(layout.Request{Slot: b.Slot, Area: v.Area, Token: b.Ballot, Force: force})
		}
	}
	return 0, nil
}
