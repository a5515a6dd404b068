// Package queue decides which host goes next, and how long one that waits sleeps.
// It only ever makes a host wait, so exclusion depends on nothing here. It touches
// no disk and no clock.
//
// A waiter shows a ticket in its own record, and lower tickets go first. While nobody
// holds the lease exclusively, a waiter that cannot take it shows life by writing
// that record again. One that does neither is passed, and the host that passes it
// says so in its own, so that nobody waits for it twice.
package queue

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
)

const (
	// BeatPeriod is how often a waiter shows life, and grace how long others wait for that.
	BeatPeriod = 300 * time.Millisecond
	grace      = 700 * time.Millisecond
	// ticketStride is above any host ID, which makes tickets unique.
	ticketStride = 2048
)

// Waiter is a host that wants a lease.
type Waiter struct {
	delta.Owner
	Ticket uint64
	Shared bool
	// Beat and Lver rise while it lives.
	Beat, Lver uint64
}

// View is the queue as one read of a resource shows it.
type View struct {
	Lver    uint64   // of the last grant
	Waiters []Waiter // first to last
	// Ticketless are due their turn, but take no tickets.
	Ticketless []Waiter
	// Passed and Highest are tickets: the last that has had its turn, and the last of all.
	Passed, Highest uint64
	// Holder is that of a holder which has not released, and so is dead if we may go on.
	Holder uint64
}

// Conflict reports a hold that is in the way or, with Queued, a waiter.
type Conflict struct {
	Owner  delta.Owner
	Shared bool
	Queued bool
	// Brief says that the owner is on its way to becoming a sharer, or to letting go.
	Brief bool
	// Lver and Ahead tell a waiter how the queue moves, and how far it has to go.
	Lver  uint64
	Ahead int

	waiters []Waiter // with Queued, all those ahead
}

func (c *Conflict) Error() string { return fmt.Sprintf("held by host %d", c.Owner.Host) }

// Want is what a host asks for.
type Want struct {
	Shared bool
	// Blocking has it keep a place in the queue between tries.
	Blocking bool
	// Tracker, if set, has it give way to hosts that are ahead.
	Tracker *Tracker
}

// Place is one host's part in the queue of one resource.
type Place struct {
	Host           uint64
	Ticket, Passed uint64
	Contended      bool // it has met a holder or a waiter
}

// GiveWay adds the queue to what the holds say. It returns held, or else a conflict if
// a waiter is ahead of us. beaten says that we have lost a ballot.
func (p *Place) GiveWay(now time.Duration, v View, w Want, held *Conflict, beaten bool) *Conflict {
	if p.Ticket <= v.Passed {
		p.Ticket = 0
	}
	rivals := p.rivals(v, w)
	ahead := w.Tracker.alive(now, v.Lver, held == nil || held.Shared, rivals)
	p.Contended = p.Contended || held != nil || len(v.Waiters) > 0 || len(rivals) > 0
	if w.Blocking && p.Ticket == 0 && (held != nil || len(ahead) > 0 || beaten) {
		p.Ticket = v.Highest - v.Highest%ticketStride + ticketStride + p.Host
	}
	if held == nil && len(ahead) == 0 {
		p.pass(v, rivals)
		return nil
	}
	if held == nil {
		held = &Conflict{Owner: ahead[0].Owner, Queued: true, waiters: ahead}
	}
	held.Lver, held.Ahead = v.Lver, len(ahead)
	return held
}

func (p *Place) isBehind(ticket uint64) bool { return p.Ticket == 0 || ticket < p.Ticket }

// rivals lists those who are before us, and cannot hold the lease along with us.
func (p *Place) rivals(v View, w Want) []Waiter {
	rivals := slices.Clone(v.Ticketless)
	for _, o := range v.Waiters {
		if p.isBehind(o.Ticket) && !(w.Shared && o.Shared) {
			rivals = append(rivals, o)
		}
	}
	return slices.DeleteFunc(rivals, func(o Waiter) bool { return o.Host == p.Host })
}

// pass records that we go ahead of the silent waiters, and of a dead holder.
func (p *Place) pass(v View, silent []Waiter) {
	for _, o := range silent {
		p.Passed = max(p.Passed, o.Ticket)
	}
	if p.isBehind(v.Holder) {
		p.Passed = max(p.Passed, v.Holder)
	}
}
