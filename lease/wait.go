package lease

import (
	"cmp"
	"context"
	"errors"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/paxos"
)

// A waiter polls at an eighth of the time since the queue last moved, within
// these bounds: a short wait hands over fast, and a long one costs little I/O.
const (
	minPoll = 200 * time.Microsecond
	maxPoll = 100 * time.Millisecond
)

// Bounds on the time that each waiter ahead is expected to take.
const (
	shortTurn = time.Millisecond
	longTurn  = 4 * time.Millisecond
)

// pace is what a caller that waits for another host has seen so far.
type pace struct {
	last    *paxos.Conflict // nil until it has met a holder
	lastAt  time.Duration
	movedAt time.Duration
	perTurn time.Duration // how long the last grants took, each
	checkAt time.Duration // when the resource should be looked up again
}

// checked reports whether the resource was looked up lately.
func (p *pace) checked() bool { return p.last != nil && p.lastAt < p.checkAt }

// ridesOut reports whether to go on waiting after an error. An outage that the
// host survives should not end a wait that was going well.
func (a *attempt) ridesOut(ctx context.Context, err error) bool {
	_, isFinal := err.(final)
	return a.pace.last != nil && !isFinal && transient(err) && ctx.Err() == nil && a.host.ls.env.Now()-a.pace.lastAt < a.host.timeouts.Fail()
}

func transient(err error) bool {
	return !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNotJoined) && !errors.Is(err, ErrNotFound)
}

// pause returns when another attempt is worthwhile: the leader has changed, or
// it is time to see whether the holder lives. conflict is nil after an error.
func (a *attempt) pause(ctx context.Context, conflict *paxos.Conflict) error {
	h, e, p := a.host, a.host.ls.env, &a.pace
	period := min(h.timeouts.IO/2, time.Second)
	if conflict != nil {
		if !p.checked() {
			p.checkAt = e.Now() + period
		}
		if p.last != nil && conflict.Lver > p.last.Lver {
			p.perTurn = min((e.Now()-p.movedAt)/time.Duration(min(conflict.Lver-p.last.Lver, 1000)), longTurn)
		}
		if p.last == nil || p.last.Lver != conflict.Lver || p.last.Queued != conflict.Queued {
			p.movedAt = e.Now()
		}
		p.last, p.lastAt = conflict, e.Now()
	}
	for until := e.Now() + period; ; {
		// One far back in the queue need not look before those ahead have had their turns.
		poll := max((e.Now()-p.movedAt)/8, minPoll, max(p.perTurn, shortTurn)*time.Duration(p.last.Ahead)/2)
		e.Wait(env.Jitter(e, min(poll, maxPoll)), ctx.Done(), h.ctx.Done())
		if err := cmp.Or(context.Cause(ctx), h.check()); err != nil || conflict == nil || e.Now() >= until {
			return err
		}
		if !conflict.Stands(a.area) {
			return nil
		}
	}
}
