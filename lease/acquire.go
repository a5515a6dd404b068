package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
)

// A waiter polls at an eighth of the time it has waited, within these bounds:
// a short wait hands over fast, and a long one costs little I/O.
const (
	minPoll = time.Millisecond
	maxPoll = 80 * time.Millisecond
)

// AcquireOptions say how to take a lease. The zero value waits for it.
type AcquireOptions struct {
	// NoWait returns a [*HeldError] rather than wait for a holder. Of several
	// hosts that try a free lease at once, exactly one gets it.
	NoWait bool
	// PID and Command tell other hosts which process took the lease.
	PID     int
	Command string
	// Waiting, if set, is called when a wait for a holder begins.
	Waiting func()
}

// Acquire takes an exclusive lease on r. It outlasts a holder that has died.
// The context limits only the wait; after an error nothing is held.
func (h *Host) Acquire(ctx context.Context, r Resource, o AcquireOptions) (*Lease, error) {
	if err := h.ls.usable(r); err != nil {
		return nil, err
	}
	if h.queues.reused(r) {
		if err := h.ls.checkExists(r); err != nil {
			return nil, err
		}
	}
	return h.acquire(ctx, &turn{resource: r, patient: !o.NoWait}, o)
}

func (h *Host) acquire(ctx context.Context, t *turn, o AcquireOptions) (*Lease, error) {
	l := &Lease{host: h, turn: t, area: h.area(t.resource)}
	l.area.Exists = l.checkExists
	waiting := func() {
		if o.Waiting != nil {
			o.Waiting()
			o.Waiting = nil
		}
	}
	if err := h.queues.enter(ctx, t, waiting); err != nil {
		return nil, err
	}
	if t.patient && t.pause >= minPoll {
		h.ls.env.Wait(t.pause, ctx.Done(), h.ctx.Done())
	}
	tag := ondisk.Tag{PID: uint32(o.PID), Command: o.Command[:min(len(o.Command), ondisk.MaxCommand)]}
	if err := l.win(ctx, tag, waiting); err != nil {
		// The caller needs the first error. A retraction that fails is retried.
		_ = l.giveUp()
		return nil, l.explain(err)
	}
	l.token, l.since = l.claim.Lver(), h.ls.env.Now()
	l.ctx, l.end = context.WithCancelCause(h.ctx)
	return l, nil
}

// win runs attempts until one gives us the lease.
func (l *Lease) win(ctx context.Context, tag ondisk.Tag, waiting func()) error {
	h := l.host
	for w := newWaiter(l); ; {
		l.claim = paxos.NewClaim(h.ls.env, l.area, h.member.Owner(), h.member.Judge, tag)
		err := h.check()
		if err == nil {
			err = l.claim.Acquire(ctx)
		}
		if err == nil {
			return l.confirm()
		}
		if errors.Is(err, ErrDamaged) || isConflict(err) {
			// What is left of a deleted resource can look like either.
			if gone := l.checkExists(); errors.Is(gone, ErrNotFound) {
				return gone
			}
		}
		conflict, held := errors.AsType[*paxos.Conflict](err)
		if held && l.turn.patient {
			waiting()
			err = l.claim.Release()
		} else if l.claim.Lver() == 0 && w.ridesOut(ctx, err) {
			err = nil
		}
		if err != nil {
			return err
		}
		if err := w.await(ctx, conflict); err != nil {
			return err
		}
	}
}

// confirm makes the last checks before a grant.
func (l *Lease) confirm() error {
	h := l.host
	h.ls.numHosts.Store(int64(l.area.NumHosts))
	if err := h.check(); err != nil {
		return err
	}
	return h.queues.hold(l.turn)
}

func (l *Lease) checkExists() error {
	ls, r := l.host.ls, l.turn.resource
	if l.turn.unlisted {
		return nil
	}
	return ls.checkExists(r)
}

func isConflict(err error) bool {
	_, is := errors.AsType[*paxos.Conflict](err)
	return is
}

// explain turns the engine's error into the caller's.
func (l *Lease) explain(err error) error {
	r := l.turn.resource
	if c, ok := errors.AsType[*paxos.Conflict](err); ok {
		return &HeldError{Resource: r.Name(), HostID: int(c.Owner.Host), Generation: c.Owner.Generation}
	}
	if errors.Is(err, ErrNotFound) {
		return err
	}
	return fmt.Errorf("resource %q: %w", r.Name(), err)
}

// waiter paces the attempts of a caller that waits for another host.
type waiter struct {
	lease   *Lease
	began   time.Duration
	blocked bool          // it has met a holder
	heldAt  time.Duration // when it last did
}

func newWaiter(l *Lease) *waiter { return &waiter{lease: l, began: l.host.ls.env.Now()} }

// ridesOut reports whether to go on waiting after an error. An outage that the
// host survives should not end a wait that was going well.
func (w *waiter) ridesOut(ctx context.Context, err error) bool {
	h := w.lease.host
	return w.blocked && transient(err) && ctx.Err() == nil && h.ls.env.Now()-w.heldAt < h.timeouts.Fail()
}

func transient(err error) bool {
	return !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNotJoined)
}

// await returns when another attempt is worthwhile: the leader has changed, or
// it is time to see whether the holder lives. conflict is nil after an error.
func (w *waiter) await(ctx context.Context, conflict *paxos.Conflict) error {
	h := w.lease.host
	e := h.ls.env
	if conflict != nil {
		w.blocked, w.heldAt = true, e.Now()
	}
	for until := e.Now() + min(h.timeouts.IO/2, time.Second); ; {
		e.Wait(env.Jitter(e, min(max((e.Now()-w.began)/8, minPoll), maxPoll)), ctx.Done(), h.ctx.Done())
		if err := cmp.Or(context.Cause(ctx), h.check()); err != nil || conflict == nil || e.Now() >= until {
			return err
		}
		if !conflict.Stands(w.lease.area) {
			return nil
		}
	}
}
