package queue

import "time"

// A waiter polls at a tenth of the time since the queue last moved, within
// these bounds: a short wait hands over fast, and a long one costs little I/O.
const (
	minPoll = 40 * time.Microsecond
	MaxPoll = 80 * time.Millisecond
)

// Bounds on the time that each waiter ahead is expected to take.
const (
	shortTurn = time.Millisecond
	longTurn  = 4 * time.Millisecond
)

// nearWaiters are expected to take a shortTurn each, whatever has been seen. Or one who
// overslept would make turns look longer, and so have those behind it oversleep too.
const nearWaiters = 8

// standstill is how long a free lease may wait for the next in the queue, before those
// behind look whether it is still there.
const standstill = 2 * longTurn

// Pace is what a caller that waits for another host has seen so far.
type Pace struct {
	Met       bool // it has met a holder or a waiter
	firstAt   time.Duration
	firstLver uint64

	lver    uint64
	free    bool
	ahead   int
	seenAt  time.Duration
	movedAt time.Duration // when lver or free changed
}

// See takes a conflict that has just been met.
func (p *Pace) See(c *Conflict, now time.Duration) {
	if !p.Met || c.Lver < p.firstLver {
		p.firstAt, p.firstLver = now, c.Lver
	}
	if !p.Met || c.Lver != p.lver || c.Queued != p.free {
		p.movedAt = now
	}
	p.Met, p.lver, p.free, p.ahead, p.seenAt = true, c.Lver, c.Queued, c.Ahead, now
}

// Stalled reports whether the next in the queue may have gone.
func (p *Pace) Stalled() bool { return p.free && p.seenAt-p.movedAt > standstill }

// turn is how long each grant has taken. It errs low, since a waiter that
// oversleeps holds up all those behind it.
func (p *Pace) turn() time.Duration {
	grants := time.Duration(min(p.lver-p.firstLver, 1000))
	return min(max((p.seenAt-p.firstAt)/(grants+1), shortTurn), longTurn)
}

// Poll is the pause before the next look. One far back in the queue need
// not look before most of those ahead have had their turns.
func (p *Pace) Poll(now time.Duration) time.Duration {
	near := min(p.ahead, nearWaiters)
	rest := shortTurn*time.Duration(near) + p.turn()*time.Duration(p.ahead-near)
	if p.free {
		rest -= shortTurn / 2 // the next one's ballot has begun
	}
	return min(max((now-p.movedAt)/10, minPoll, rest*4/5), MaxPoll)
}
