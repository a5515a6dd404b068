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

// standstill is how long a free lease may wait for the next in the queue, before those
// behind look whether it is still there.
const standstill = 2 * longTurn

// pace is what a caller that waits for another host has seen so far.
type pace struct {
	met       bool // it has met a holder or a waiter
	triedAt   time.Duration
	firstAt   time.Duration
	firstLver uint64

	lver    uint64
	free    bool
	ahead   int
	seenAt  time.Duration
	movedAt time.Duration // when lver or free changed
}

func (p *pace) see(c *paxos.Conflict, now time.Duration) {
	if !p.met || c.Lver < p.firstLver {
		p.firstAt, p.firstLver = now, c.Lver
	}
	if !p.met || c.Lver != p.lver || c.Queued != p.free {
		p.movedAt = now
	}
	p.met, p.lver, p.free, p.ahead, p.seenAt = true, c.Lver, c.Queued, c.Ahead, now
}

func (p *pace) stalled() bool { return p.free && p.seenAt-p.movedAt > standstill }

// turn is how long each grant has taken. It errs low, since a waiter that
// oversleeps holds up all those behind it.
func (p *pace) turn() time.Duration {
	grants := time.Duration(min(p.lver-p.firstLver, 1000))
	return min(max((p.seenAt-p.firstAt)/(grants+1), shortTurn), longTurn)
}

// poll is the longest pause before the next look. One far back in the queue need
// not look before most of those ahead have had their turns.
func (p *pace) poll(now time.Duration) time.Duration {
	turn := p.turn()
	rest := turn * time.Duration(p.ahead)
	if p.free {
		rest -= turn / 2 // the next one's ballot has begun
	}
	return min(max((now-p.movedAt)/8, minPoll, rest*4/5), maxPoll)
}

// ridesOut reports whether to go on waiting after an error. An outage that the
// host survives should not end a wait that was going well.
func (a *attempt) ridesOut(ctx context.Context, err error) bool {
	_, isFinal := err.(final)
	return a.pace.met && !isFinal && transient(err) && ctx.Err() == nil && a.host.ls.env.Now()-a.pace.triedAt < a.host.timeouts.Fail()
}

func transient(err error) bool {
	return !errors.Is(err, ErrDamaged) && !errors.Is(err, ErrUnsupported) && !errors.Is(err, ErrNotJoined) && !errors.Is(err, ErrNotFound)
}

// lookPeriod is how often a waiter sees whether the holder lives, and the resource exists.
func (h *Host) lookPeriod() time.Duration { return min(h.timeouts.IO/2, time.Second) }

// pause returns when another attempt is worthwhile: our turn may have come, or it
// is time to see whether those ahead live. conflict is nil after an error.
func (a *attempt) pause(ctx context.Context, conflict *paxos.Conflict) error {
	h, e, p := a.host, a.host.ls.env, &a.pace
	if conflict != nil {
		p.triedAt = e.Now()
		p.see(conflict, p.triedAt)
	}
	for until := e.Now() + h.lookPeriod(); ; {
		e.Wait(env.Jitter(e, p.poll(e.Now())), ctx.Done(), h.ctx.Done())
		if err := cmp.Or(context.Cause(ctx), h.check()); err != nil || conflict == nil || e.Now() >= until {
			return err
		}
		if p.stalled() || !conflict.Stands(a.area) {
			return nil
		}
		if p.see(conflict, e.Now()); p.stalled() {
			return nil
		}
	}
}
