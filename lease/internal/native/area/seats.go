package area

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Seats and pins are holds that no claim shows. Each is added under an exclusive claim, and
// shows before that has gone. So a claim that has passed can count them all.

// Seat is a [grant.Claim] for one of a limited number of holders.
type Seat struct{ *Claim }

// NewSeat is for a claim with a Limit that is held, and must be until the seat has been acquired.
func (c *Claim) NewSeat(p grant.Process) Seat {
	s := c.table.NewClaim(c.area, Purpose{Life: c.Life, Limit: c.Limit}, p)
	s.ballot = c.token
	return Seat{s}
}

// Acquire writes nothing: the release of the claim that has admitted it does.
func (s Seat) Acquire(context.Context, queue.Want) error {
	if s.seated {
		return fmt.Errorf("%w: one of several slots cannot become exclusive", errs.ErrInvalid)
	}
	return s.with(func() error {
		s.seated, s.own.Limit, s.hold.Began = true, s.Limit, s.now()
		s.own.show(s.Claim)
		s.beginHold(false)
		return nil
	})
}

// stand gives up a seat, in memory.
func (c *Claim) stand() {
	c.seated, c.own.seats = false, slices.DeleteFunc(c.own.seats, func(o *Claim) bool { return o == c })
}

// seatedIn returns the blocks that have seats, with ours as it is in memory.
func (c *Claim) seatedIn(v scanned) (blocks []store.Block) {
	if ours := (store.Block{Slot: c.member.Own.Slot, Block: c.own.Block}); len(c.own.seats) > 0 {
		ours.Seats = len(c.own.seats)
		blocks = append(blocks, ours)
	}
	for _, b := range v.Blocks {
		if b.Seats > 0 && b.Slot != c.member.Own.Slot && !v.isGone(b) {
			blocks = append(blocks, b)
		}
	}
	return blocks
}

// crowd returns a conflict if the seats, and the pins of a record, leave no room for the claim.
func (c *Claim) crowd(v scanned, r layout.Record) (*queue.Conflict, error) {
	if c.Amends {
		return nil, nil
	}
	s, conflict := StandingOf(r, c.Life), &queue.Conflict{Shared: true}
	taken, limit := s.Pins, s.Limit
	for _, b := range c.seatedIn(v) {
		if _, err := c.holder([]store.Block{b}); err != nil {
			return nil, err
		}
		taken, limit, conflict.Owner = taken+b.Seats, b.Limit, b.Host
	}
	switch {
	case taken > 0 && limit != c.Limit && limit != 0 && c.Limit != 0:
		return nil, ErrOtherLimit(limit, c.Limit)
	case taken == 0 || limit == c.Limit && taken < limit:
		return nil, nil
	}
	return conflict, nil
}

// ErrOtherLimit is the error for callers that disagree.
func ErrOtherLimit(theirs, ours int) error {
	spell := func(n int) string { return cmp.Or(strings.TrimLeft(strconv.Itoa(n), "0"), "none") }
	return fmt.Errorf("%w: %s, not %s; all callers must give the same", errs.ErrOtherSlots, spell(theirs), spell(ours))
}
