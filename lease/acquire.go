package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// AcquireOptions say how to take a lease. The zero value waits for an exclusive one.
type AcquireOptions struct {
	// Shared lets other sharers hold the lease too. A sharer waits behind an
	// exclusive caller that came first, even while the lease is shared.
	Shared bool
	// NoWait returns a [*HeldError] rather than wait for a holder. Of several
	// hosts that try a free lease at once, exactly one gets it.
	NoWait bool
	// PID and Command tell other hosts which process took the lease.
	PID     int
	Command string
	// Waiting, if set, is called when a wait for a holder begins.
	Waiting func()
	// Requested, if set, is called when some host asks for the lease while it is
	// exclusive; see [Host.Request]. It must not block.
	Requested func(force bool)
}

// errOvertaken says that the local hold which a sharer meant to join has changed.
var errOvertaken = errors.New("the shared hold has changed")

// errWantedSince says that a ballot has gone past turn.after.
var errWantedSince = errors.New("another caller has asked for the resource since")

// Acquire takes a lease on r. It outlasts a holder that has died. The context
// limits only the wait; after an error nothing is held.
func (h *Host) Acquire(ctx context.Context, r Resource, o AcquireOptions) (*Lease, error) {
	if err := h.ls.usable(r); err != nil {
		return nil, err
	}
	for {
		l, err := h.acquire(ctx, &turn{resource: r, patient: !o.NoWait}, o)
		if !errors.Is(err, paxos.ErrEnded) {
			return l, err
		}
		if err := h.finishDeletion(ctx, r, o); err != nil {
			return nil, err
		}
	}
}

// attempt is one call of Acquire.
type attempt struct {
	*hold   // its own, unless it comes to join another
	turn    *turn
	lease   *Lease
	pace    queue.Pace
	triedAt time.Duration // when it last met a conflict
	// lookAt is when a conflict is next a reason to look the resource up.
	lookAt time.Duration
	seen   sighting // from before the latest try began
}

func (h *Host) acquire(ctx context.Context, t *turn, o AcquireOptions) (*Lease, error) {
	if err := h.sleepUntil(ctx, max(h.readyAt, h.ls.names.ready(t.resource))); err != nil {
		return nil, err
	}
	t.shared = o.Shared
	a := &attempt{hold: &hold{host: h, resource: t.resource, brief: t.brief, area: h.area(t.resource)}, turn: t}
	a.lease = &Lease{requested: o.Requested, tag: ondisk.Tag{PID: uint32(o.PID), Command: o.Command[:min(len(o.Command), ondisk.MaxCommand)]}}
	if a.area.Allow = a.allow; !t.unlisted {
		a.area.Observe = h.ls.observer(t.resource.name)
	}
	a.claim = paxos.NewClaim(h.ls.env, a.area, h.member.Owner(), h.member.Judge, a.lease.tag)
	a.claim.Shared, a.claim.Blocking, a.claim.Deleting = t.shared, t.patient, t.deleting
	a.claim.Drained, a.claim.Lost = h.member.Drained, a.lose
	a.claim.Passed = func(host uint64) { h.member.Call(slots.Host{ID: host}) }
	waiting := func() {}
	if o.Waiting != nil {
		waiting = sync.OnceFunc(o.Waiting)
	}
	var err error
	if h.queues.enter(t) && t.patient {
		waiting()
	}
	if h.queues.reused(t.resource) {
		err = a.checkExists() // or it would wait for the area's next resource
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
		err := onArea(a.checkExists, func() error { return a.once(ctx) })
		conflict, _ := errors.AsType[*queue.Conflict](err)
		if conflict != nil && a.host.ls.env.Now() >= a.lookAt {
			// What is left of a deleted resource can look held.
			a.lookAt = a.host.ls.env.Now() + a.host.lookPeriod()
			if gone := a.checkExists(); errors.Is(gone, ErrNotFound) {
				return gone
			}
		}
		switch {
		case errors.Is(err, errOvertaken):
			continue
		case conflict != nil && a.turn.patient:
			a.host.queues.block(a.turn)
			waiting()
		case errors.Is(err, ErrWentBack) && a.turn.patient && a.host.check() == nil:
			waiting()
			if err := a.host.sleepUntil(ctx, a.host.ls.env.Now()+a.host.lookPeriod()); err != nil {
				return err
			}
			continue
		case err == nil || a.claim.Lver() != 0 || !a.ridesOut(ctx, err):
			return err
		}
		if err := a.pause(ctx, conflict); err != nil {
			return err
		}
	}
}

func (a *attempt) once(ctx context.Context) error {
	q := a.host.queues
	local, err := q.await(ctx, a.turn)
	if err != nil {
		return final{err}
	}
	err = q.withLookout(a.resource, func(lookout *queue.Tracker) error {
		if err := a.host.check(); err != nil {
			return err
		}
		if !a.turn.unlisted {
			a.seen = a.host.ls.memory.recall(a.resource.name)
		}
		if a.claim.Tracker, a.claim.Seen = lookout, a.seen.lver; local != nil {
			return a.claim.MayJoin(ctx)
		}
		return a.claim.Acquire(ctx)
	})
	if err != nil {
		return err
	}
	a.host.ls.numHosts.Store(int64(a.area.NumHosts))
	if token := a.claim.Lver(); token != 0 && !a.turn.unlisted {
		a.area.Observe(token, nil)
	}
	return a.grant(local)
}

// allow is asked before each ballot, and returns the lver that a grant must exceed.
func (a *attempt) allow(reached uint64) (uint64, error) {
	h := a.host
	if a.turn.after != 0 && reached > a.turn.after {
		return 0, errWantedSince
	}
	if err := a.checkExists(); err != nil {
		return 0, err
	}
	if err := h.member.CheckNotRestored(); err != nil {
		return 0, err
	}
	floor, err := h.ls.space.Floor()
	if err == nil && !a.turn.unlisted {
		floor, err = max(floor, min(a.seen.lver, ondisk.MaxRaise)), h.checkProgress(a.resource.name, reached, a.seen)
	}
	a.claim.Stepwise = floor > reached && h.ls.space.Mixed()
	return floor, err
}

// grant makes the last checks, and gives the lease its hold: local, or else our own.
func (a *attempt) grant(local *hold) error {
	err := a.host.check()
	if err != nil {
		return err
	}
	a.host.queues.update(a.resource, func(line *line) {
		l := a.lease
		switch err = context.Cause(a.host.ctx); {
		case err != nil:
			return
		case local == nil:
			line.hold, a.granted, a.shown, a.stage, l.token = a.hold, true, l, exclusive, a.claim.Lver()
			if a.turn.shared {
				a.stage = shared
			}
		case local.stage != shared:
			err = errOvertaken
			return
		}
		l.ctx, l.end = context.WithCancelCause(a.host.ctx)
		l.hold, line.hold.leases = line.hold, append(line.hold.leases, l)
		line.remove(a.turn)
	})
	return err
}

// withdraw leaves the line, and takes back whatever the attempt has on disk.
func (a *attempt) withdraw() {
	if !a.claim.Outstanding() {
		a.host.queues.leave(a.turn)
		return
	}
	a.host.queues.update(a.resource, func(l *line) {
		l.hold, a.stage = a.hold, releasing
		l.remove(a.turn)
	})
	_ = a.giveUp() // the caller needs the first error, and this one is retried
}

func (a *attempt) checkExists() error {
	if a.turn.unlisted {
		return nil
	}
	return a.host.ls.checkExists(a.resource)
}

// final is an error from the local line, which is the caller's as it is.
type final struct{ error }

// explain turns the engine's error into the caller's.
func (h *hold) explain(err error) error {
	if f, ok := err.(final); ok {
		return f.error
	}
	if c, ok := errors.AsType[*queue.Conflict](err); ok {
		return &HeldError{Resource: h.resource.name, HostID: int(c.Owner.Host), Generation: c.Owner.Generation}
	}
	if err == nil || errors.Is(err, ErrNotFound) {
		return err
	}
	return fmt.Errorf("resource %q: %w", h.resource.name, err)
}
