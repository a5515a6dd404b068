package grant

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// ridesOut reports whether to go on waiting after an error. An outage that the
// host survives should not end a wait that was going well.
func (a *attempt) ridesOut(ctx context.Context, err error) bool {
	_, isFinal := err.(final)
	return a.pace.Met && !isFinal && transient(err) && ctx.Err() == nil && a.host.env.Now()-a.triedAt < a.host.Term.Timeouts.Fail()
}

func transient(err error) bool {
	return !errs.IsFlaw(err) && !errors.Is(err, errs.ErrNotJoined) && !errors.Is(err, errs.ErrNotFound) && !errors.Is(err, errs.ErrOtherSlots)
}

// LookPeriod is how often a waiter sees whether the holder lives, and the resource exists.
func (h *Host) LookPeriod() time.Duration { return min(h.Term.Timeouts.IO/2, time.Second) }

// pause returns when another attempt is worthwhile: our turn may have come, or it
// is time to see whether those ahead live. conflict is nil after an error.
func (a *attempt) pause(ctx context.Context, conflict *queue.Conflict) error {
	h, e, p := a.host, a.host.env, &a.pace
	if conflict != nil {
		a.triedAt = e.Now()
		p.See(conflict, a.triedAt)
	}
	for until := e.Now() + h.LookPeriod(); ; {
		e.Wait(p.Poll(e.Now()), ctx.Done(), h.ctx.Done())
		if err := cmp.Or(context.Cause(ctx), h.Check()); err != nil || conflict == nil || e.Now() >= until {
			return err
		}
		if p.Stalled() || !a.stands(conflict) {
			return nil
		}
		if p.See(conflict, e.Now()); p.Stalled() {
			return nil
		}
	}
}

func (a *attempt) stands(conflict *queue.Conflict) (stands bool) {
	_ = a.onDisk(func() error {
		stands = a.claim.Stands(conflict)
		return nil
	})
	return stands
}
