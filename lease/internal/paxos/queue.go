package paxos

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// The queue is a hint. It only ever makes a host wait, so exclusion does not
// depend on anything in this file.
//
// A waiter puts a ticket in its block, and lower tickets go first. While nobody
// holds the lease exclusively, a waiter that cannot take it shows life by writing
// its block again. One that does neither is passed, and the host that passes it
// says so in its own block, so that nobody waits for it twice.
const (
	beatPeriod = 300 * time.Millisecond
	queueGrace = 700 * time.Millisecond
	// ticketStride is above any host ID, which makes tickets unique.
	ticketStride = 2048
)

// place is a claim's part in the queue.
type place struct {
	ticket     uint64
	published  uint64 // the ticket that our block may have
	wroteAt    time.Duration
	passed     uint64
	passedLver uint64
	contended  bool
	unseenAt   uint64 // the lver whose ballot began without a look at the queue
}

// publish returns what follows old in our block.
func (p *place) publish(now time.Duration, old ondisk.Queue, shared bool) ondisk.Queue {
	p.published, p.wroteAt = max(p.published, p.ticket), now
	return ondisk.Queue{
		Ticket: p.ticket, Passed: max(p.passed, old.Passed), PassedLver: max(p.passedLver, old.PassedLver),
		Beat: old.Beat + 1, Shared: shared, Contended: p.contended,
	}
}

// Lookout is what a host has seen of the waiters for one resource. It outlasts a
// claim, so that callers with little patience get past a dead waiter too.
type Lookout struct {
	lver    uint64 // of the leader at the last look
	lookAt  time.Duration
	free    bool
	silence map[uint64]silence // by host
}

type silence struct {
	beat, lver uint64
	lasted     time.Duration // counting only time without an exclusive holder
}

// Idle reports whether there is nothing to remember.
func (l *Lookout) Idle() bool { return len(l.silence) == 0 }

func (l *Lookout) look(now time.Duration, lver uint64, free bool, waiters []hostBlock) {
	var elapsed time.Duration
	if free && l.free && lver == l.lver {
		elapsed = now - l.lookAt
	}
	last := l.silence
	*l = Lookout{lver: lver, lookAt: now, free: free}
	if len(waiters) > 0 {
		l.silence = make(map[uint64]silence, len(waiters))
	}
	for _, b := range waiters {
		s := silence{beat: b.Queue.Beat, lver: b.Lver}
		// Only a rise is life: a dead host's copies on several disks can differ.
		if old, ok := last[b.host]; ok && s.beat <= old.beat && s.lver <= old.lver {
			s = old
			s.lasted += elapsed
		} else if ok {
			s.beat, s.lver = max(s.beat, old.beat), max(s.lver, old.lver)
		}
		l.silence[b.host] = s
	}
}

// passed returns the highest ticket, and the highest lver of a sanlock host's
// attempt, that have had their turn.
func (v view) passed() (ticket, lver uint64) {
	for _, b := range v.blocks {
		ticket, lver = max(ticket, b.Queue.Passed), max(lver, b.Queue.PassedLver)
	}
	return ticket, lver
}

// waiters lists the hosts with a ticket that counts, first to last.
func (v view) waiters() []hostBlock {
	passed, _ := v.passed()
	var waiters []hostBlock
	for _, b := range v.blocks {
		served := b.owner() == v.leader.Owner && b.Lver == v.leader.Lver && !b.Released
		if b.Queue.Ticket > passed && !served {
			waiters = append(waiters, b)
		}
	}
	slices.SortFunc(waiters, func(a, b hostBlock) int { return cmp.Compare(a.Queue.Ticket, b.Queue.Ticket) })
	return waiters
}

// turnedAway lists the sanlock hosts whose last ballot has not given them the
// lease. They take no ticket, but try again within a second.
func (v view) turnedAway() []hostBlock {
	_, passed := v.passed()
	var hosts []hostBlock
	for _, b := range v.blocks {
		if b.Tag.Generation == 0 && b.Mbal != 0 && b.Lver > passed && !b.Released && !b.Shared {
			hosts = append(hosts, b)
		}
	}
	return hosts
}

func (v view) nextTicket(host uint64) uint64 {
	top, _ := v.passed()
	for _, b := range v.blocks {
		top = max(top, b.Queue.Ticket)
	}
	return top - top%ticketStride + ticketStride + host
}

// giveWay adds the queue to what the holds say: it returns held if that is an
// error, and otherwise a *Conflict if a waiter is ahead of us.
func (c *Claim) giveWay(v view, held error) error {
	conflict, _ := errors.AsType[*Conflict](held)
	if c.Lookout == nil || held != nil && conflict == nil {
		return held
	}
	p := &c.place
	if passed, _ := v.passed(); p.ticket <= passed {
		p.ticket = 0
	}
	rivals := c.rivals(v)
	c.Lookout.look(c.env.Now(), v.leader.Lver, conflict == nil || conflict.Shared, rivals)
	ahead := slices.DeleteFunc(slices.Clone(rivals), func(b hostBlock) bool { return c.Lookout.silence[b.host].lasted >= queueGrace })
	p.contended = p.contended || conflict != nil || len(v.waiters()) > 0 || len(rivals) > 0
	// A host that keeps losing ballots needs a ticket too.
	if c.Patient && p.ticket == 0 && (conflict != nil || len(ahead) > 0 || c.rounds > 1) {
		p.ticket = v.nextTicket(c.me.Host)
	}
	if conflict == nil && len(ahead) == 0 {
		p.pass(v, rivals)
		return nil
	}
	if conflict == nil {
		conflict = &Conflict{Owner: ahead[0].owner(), Queued: true, waiters: ahead}
		if !v.leader.Held() {
			conflict.leader = &v.leader
		}
	}
	conflict.Lver, conflict.Ahead = v.leader.Lver, len(ahead)
	return conflict
}

// rivals lists those who are before us, and cannot hold the lease along with us.
func (c *Claim) rivals(v view) []hostBlock {
	var rivals []hostBlock
	// sanlock hosts and we take turns.
	if v.block(v.leader.Owner.Host).Tag.Generation != 0 {
		rivals = v.turnedAway()
	}
	for _, b := range v.waiters() {
		if (c.place.ticket == 0 || b.Queue.Ticket < c.place.ticket) && !(c.Shared && b.Queue.Shared) {
			rivals = append(rivals, b)
		}
	}
	return slices.DeleteFunc(rivals, func(b hostBlock) bool { return b.host == c.me.Host })
}

// pass records that we go ahead of the silent waiters, and of a dead holder.
func (p *place) pass(v view, silent []hostBlock) {
	for _, b := range silent {
		p.passed = max(p.passed, b.Queue.Ticket)
	}
	if b := v.block(v.leader.Owner.Host); v.leader.Held() && !b.Released && (p.ticket == 0 || b.Queue.Ticket < p.ticket) {
		p.passed = max(p.passed, b.Queue.Ticket)
	}
	for _, b := range v.turnedAway() {
		p.passedLver = max(p.passedLver, b.Lver)
	}
}

// pulse is what a try has seen of the waiters ahead of it. It watches them all,
// or it would start over whenever the first gave up.
type pulse struct {
	lver  uint64
	beats map[ondisk.Owner]uint64
}

// felt reports whether the queue has moved since the last call, or one of the
// waiters has written its block.
func (p *pulse) felt(c *Conflict) bool {
	stirred := p.beats != nil && c.Lver > p.lver && c.waiters[0].Queue.Beat != 0
	last := p.beats
	p.lver, p.beats = max(p.lver, c.Lver), map[ondisk.Owner]uint64{}
	for _, b := range c.waiters {
		beat, seen := last[b.owner()]
		p.beats[b.owner()], stirred = max(beat, b.Queue.Beat), stirred || seen && b.Queue.Beat > beat
	}
	return stirred
}

// standBy ends a round that v forbids. It takes back a proposal that others
// would wait for, and keeps our ticket showing.
func (c *Claim) standBy(v view, why error) error {
	conflict, _ := errors.AsType[*Conflict](why)
	switch p, own := c.place, v.block(c.me.Host); {
	case conflict == nil:
	case c.stage == won:
		conflict.Lver = c.lver // our own grant is no sign that the queue moves
		return cmp.Or(c.Retract(), why)
	case c.Patient && c.stage != idle:
		return cmp.Or(c.Retract(), why)
	case p.ticket == 0:
	case own.Queue.Ticket != p.ticket, (conflict.Shared || conflict.Queued) && c.env.Now()-p.wroteAt >= beatPeriod:
		_ = c.writeBlock(own) // a wait does not fail for a hint
	}
	return why
}

// MayJoin returns a *Conflict if one more local sharer would keep another host
// from its turn. The host must be a sharer through another Claim. It writes nothing.
func (c *Claim) MayJoin(ctx context.Context) error {
	return c.attempt(ctx, func(context.Context) error {
		v, err := c.area.read(everyHost)
		if err != nil {
			return err
		}
		defer func() { c.place.ticket = 0 }()
		return c.giveWay(v, nil)
	})
}
