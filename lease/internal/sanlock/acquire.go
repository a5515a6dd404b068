package sanlock

import (
	"context"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Acquire takes a lease for a caller, finishing any deletion that it finds.
func (h *Host) Acquire(ctx context.Context, r grant.Resource, o grant.Options) (*grant.Lease, error) {
	if err := h.ls.usable(r); err != nil {
		return nil, err
	}
	for {
		l, err := h.newClaim(r, o, purpose{}).take(ctx, o)
		if !errors.Is(err, paxos.ErrEnded) {
			return l, err
		}
		if err := h.finishDeletion(ctx, r, o); err != nil {
			return nil, err
		}
	}
}

// finishDeletion sees through the deletion of a resource that has a tombstone. It
// returns ErrNotFound once that is done, and nil if Acquire should start over.
func (h *Host) finishDeletion(ctx context.Context, r grant.Resource, o grant.Options) error {
	if err := h.ls.checkExists(r); err != nil {
		return err
	}
	err := h.withIndex(ctx, grant.Options{NoWait: o.NoWait, Waiting: o.Waiting}, func(index *rindex.Editor, _ *grant.Lease) error {
		if err := h.ls.checkExists(r); err != nil {
			return err
		}
		// The name may have been made again, in the same area.
		if found, err := h.ls.area(r).Inspect(); err != nil || !found.Ended {
			return err
		}
		return h.delete(ctx, index, r, 0)
	})
	if gone := h.ls.checkExists(r); gone != nil {
		return gone
	}
	held, isHeld := errors.AsType[*errs.HeldError](err)
	switch {
	case isHeld && o.NoWait:
		return &errs.HeldError{Resource: r.Name, HostID: held.HostID, Generation: held.Generation}
	case isHeld: // by callers that have yet to find the tombstone
		return h.grants.SleepUntil(ctx, h.ls.env.Now()+env.Jitter(h.ls.env, queue.MaxPoll))
	case err != nil:
		return fmt.Errorf("resource %q: finishing its deletion: %w", r.Name, err)
	}
	return nil
}

func (h *Host) Request(r grant.Resource, force bool) (hostID int, err error) {
	if err := h.ls.usable(r); err != nil {
		return 0, err
	}
	if err := h.ls.checkExists(r); err != nil {
		return 0, err
	}
	mode := uint32(ondisk.RequestGraceful)
	if force {
		mode = ondisk.RequestForce
	}
	var owner ondisk.Owner
	err = h.ls.onArea(r, func() (err error) {
		owner, err = h.area(r).Request(mode)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("requesting %q: %w", r.Name, err)
	} else if owner.Host == 0 {
		return 0, nil
	}
	liveness, holder, err := h.ls.space.Judge(owner, h.Timeouts.IO)
	if err != nil || liveness.Gone() {
		return 0, err
	}
	h.Call(holder)
	return int(owner.Host), h.grants.Check()
}
