package area

import (
	"slices"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// HoldIn returns the one that a block shows, as it will be remembered unless it is released.
func HoldIn(b layout.Block) (hold layout.Past, ok bool) {
	claims := b.Mode != layout.Unclaimed && !b.Brief
	hold = layout.Past{Ballot: b.Ballot, Exclusive: claims && b.Mode == layout.Exclusive, Began: b.Began, Outcome: layout.Lost, Name: b.Name, Command: b.Command}
	return hold, b.Life != 0 && (claims || b.Seats > 0)
}

// remember makes a new list, since writes that are under way have the old one.
func (b *ownBlock) remember(p layout.Past) { b.Past = slices.Concat([]layout.Past{p}, b.Past) }

func (c *Claim) now() layout.Time { return layout.TimeOf(c.set.Env.Wall()) }

func (c *Claim) command() string {
	return c.process.Command[:min(len(c.process.Command), layout.MaxCommand)]
}

// beginHold follows a claim that has passed. A hold keeps the last token that it has had.
func (c *Claim) beginHold(exclusive bool) {
	if !c.held {
		c.hold.Outcome = layout.Released
	}
	if exclusive || !c.held {
		c.hold.Ballot, c.hold.Exclusive = c.ballot, exclusive
	}
	c.held = c.Life != 0 && !c.Brief
}

func (c *Claim) Conclude(o grant.Outcome) {
	if o.Revoked {
		c.hold.Outcome = layout.Lost
	} else if o.Exited {
		c.hold.Outcome = layout.Outcome(o.Status)
	}
}

// archive has the next write tell of the hold's end.
func (c *Claim) archive() {
	if c.held && c.Life == c.own.Life {
		c.hold.Ended, c.hold.Name, c.hold.Command = c.now(), c.member.Name(), c.command()
		c.own.remember(c.hold)
	}
	c.held = false
}
