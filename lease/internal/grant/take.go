package grant

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Options say how to take a lease.
type Options struct {
	Process
	Shared, NoWait bool
	// Brief is for a format's own lease, which ends by itself, and only once the
	// writes that it guards have landed.
	Brief bool
	// Slots and OncePer are for the format, whose callers with Slots may all get in, as sharers may.
	Slots       int
	OncePer     time.Duration
	RetryFailed bool
	// Lane gives a format's call a queue of its own. The format then orders their use of its record.
	Lane      int64
	Waiting   func()
	Requested func(force bool)
}

// errOvertaken says that the local hold which a sharer meant to join has changed.
var errOvertaken = errors.New("the shared hold has changed")

// attempt is one call of Take.
type attempt struct {
	*grant  // its own, unless it comes to join another
	waiter  *waiter
	lease   *Lease
	pace    queue.Pace
	triedAt time.Duration // when it last met a conflict
}

func (h *Host) newAttempt(r Resource, c Claim, o Options) *attempt {
	r.lane = o.Lane
	g := &grant{host: h, resource: r, brief: o.Brief, passing: o.Slots > 0 || o.Brief && o.Lane != 0, claim: c}
	w := &waiter{own: g, resource: r, shared: o.Shared, blocking: !o.NoWait}
	return &attempt{grant: g, waiter: w, lease: &Lease{requested: o.Requested, process: o.Process}}
}

// Take tries the claim until it gives the lease. The context limits only the wait;
// after an error nothing is held.
func (h *Host) Take(ctx context.Context, r Resource, c Claim, o Options) (*Lease, error) {
	a := h.newAttempt(r, c, o)
	w, waiting := a.waiter, func() {}
	if o.Waiting != nil {
		waiting = sync.OnceFunc(o.Waiting)
	}
	var err error
	if h.queues.enter(w) && w.blocking {
		waiting()
	}
	if h.queues.reused(w.resource) {
		err = a.claim.Exists() // or it would wait for the area's next resource
	}
	if err == nil {
		err = a.run(ctx, waiting)
	}
	if err != nil {
		a.withdraw()
		return nil, a.explain(err)
	}
	return a.lease, nil
}

// run makes attempts until one gives us the lease.
func (a *attempt) run(ctx context.Context, waiting func()) error {
	for {
		err := a.once(ctx)
		conflict, _ := errors.AsType[*queue.Conflict](err)
		switch {
		case errors.Is(err, errOvertaken):
			continue
		case conflict != nil && a.waiter.blocking:
			a.host.queues.block(a.waiter)
			waiting()
		case errors.Is(err, errs.ErrWentBack) && a.waiter.blocking && a.host.Check() == nil:
			waiting()
			if err := a.host.SleepUntil(ctx, a.host.env.Now()+a.host.LookPeriod()); err != nil {
				return err
			}
			continue
		case err == nil || a.claim.Token() != 0 || !a.ridesOut(ctx, err):
			return err
		}
		if err := a.pause(ctx, conflict); err != nil {
			return err
		}
	}
}

func (a *attempt) once(ctx context.Context) error {
	q := a.host.queues
	local, err := q.await(ctx, a.waiter)
	if err != nil {
		return final{err}
	}
	err = q.withTracker(a.resource, func(tracker *queue.Tracker) error {
		want := queue.Want{Shared: a.waiter.shared, Blocking: a.waiter.blocking, Tracker: tracker}
		return a.onDisk(func() error {
			if err := a.host.Check(); err != nil {
				return err
			} else if local != nil {
				return a.claim.MayJoin(ctx, want)
			}
			return a.claim.Acquire(ctx, want)
		})
	})
	if err != nil {
		return err
	}
	return a.finish(local)
}

// finish makes the last checks, and gives the lease its grant: local, or else our own.
func (a *attempt) finish(local *grant) error {
	err := a.host.Check()
	if err != nil {
		return err
	}
	a.host.queues.update(a.resource, func(q *waitQueue) {
		l := a.lease
		switch err = context.Cause(a.host.ctx); {
		case err != nil:
			return
		case local == nil:
			q.grant, a.granted, a.shown, a.stage, l.token = a.grant, true, l, exclusive, a.claim.Token()
			if a.waiter.shared {
				a.stage = shared
			}
		case local.stage != shared:
			err = errOvertaken
			return
		}
		l.ctx, l.end = context.WithCancelCause(a.host.ctx)
		l.grant, q.grant.leases = q.grant, append(q.grant.leases, l)
		q.remove(a.waiter)
	})
	return err
}

// withdraw leaves the line, and takes back whatever the attempt has on disk.
func (a *attempt) withdraw() {
	// The caller needs the first error, and this one is retried.
	_ = a.onDisk(func() error {
		if !a.claim.Outstanding() {
			a.host.queues.leave(a.waiter)
			return nil
		}
		a.host.queues.update(a.resource, func(l *waitQueue) {
			l.grant, a.stage = a.grant, releasing
			l.remove(a.waiter)
		})
		return a.giveUp()
	})
}

// final is an error from the local queue, which is the caller's as it is.
type final struct{ error }

// explain turns the engine's error into the caller's.
func (g *grant) explain(err error) error {
	if f, ok := err.(final); ok {
		return f.error
	}
	if c, ok := errors.AsType[*queue.Conflict](err); ok {
		return &errs.HeldError{Resource: g.resource.Name, HostID: int(c.Owner.Host), Generation: c.Owner.Generation}
	}
	if err == nil || errors.Is(err, errs.ErrNotFound) {
		return err
	}
	return fmt.Errorf("resource %q: %w", g.resource.Name, err)
}
