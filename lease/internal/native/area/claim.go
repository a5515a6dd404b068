// Package area takes the lease of one area of a native lockspace, and commits its record.
//
// A host writes its claim, and then scans. Two claims that both pass met on some disk, where
// the later one's scan saw the earlier; so conflicting claims never both pass, and tokens rise.
// The winner writes nothing more until it releases.
package area

import (
	"cmp"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Purpose is what a claim is for.
type Purpose struct {
	// Life is that of the resource that the caller means, or 0 for an area that always exists.
	Life uint64
	// Above is a ballot that its own must exceed.
	Above uint64
	// Brief says that it is no caller's hold.
	Brief bool
	// Limit admits it while seats and pins are fewer, and Amends whatever those and the queue say.
	Limit  int
	Amends bool
}

// Claim is a [grant.Claim].
type Claim struct {
	Purpose
	table   *Table
	member  *member.Member
	set     *store.Set
	area    layout.Area
	process grant.Process

	// own is set during a call, and for as long as the disks may show the claim.
	own *ownBlock
	// mode, queued and seated are its parts in that, and unsure says that its last write has failed.
	mode                   layout.Mode
	queued, seated, unsure bool
	// found is the area at the last scan, and top the block that has its record.
	found store.View
	top   store.Block
	// ballot is that of its last proposal, and token that of an exclusive claim that has passed.
	ballot, token uint64
	// hold is what the history will say, if the claim has been held.
	hold    layout.Past
	held    bool
	running bool // the record's Run is ours

	place   queue.Place
	blocker blocker
}

// scanned is a view, and who was known to be gone before it was read. A holder that went
// later may have committed what the view lacks.
type scanned struct {
	store.View
	gone []uint64
}

func (v scanned) isGone(b store.Block) bool { return b.Generation <= v.gone[b.Slot] }

// scan reads the area. With write, it first writes our block, and a disk counts only if it took that.
func (c *Claim) scan(write bool) (scanned, error) {
	v, lane := scanned{gone: c.set.Gone()}, int64(store.Unordered)
	step := func(d *store.Disk) (store.Copy, error) { return d.Scan(c.area) }
	if write {
		block := c.begin()
		lane = c.offset()
		step = func(d *store.Disk) (store.Copy, error) {
			if err := d.Put(c.member.Term, &block, c.offset()); err != nil {
				return nil, err
			}
			return d.Scan(c.area)
		}
	}
	copies, err := store.Step(c.set, lane, step)
	if err == nil {
		if v.View = store.Merge(c.area, copies); write {
			c.wrote()
		}
		err = c.take(v.View)
	}
	return v, cmp.Or(c.member.Check(), err)
}

// look is the scan before a claim. If we know our own block it first tries a glance, which a
// wiped disk or a stale heartbeat can mislead. That does for going ahead, since a real scan
// follows the claim, and for waiting only until the next real one is due.
func (c *Claim) look(w queue.Want) (scanned, error) {
	if c.own.Stamp == (layout.Stamp{}) {
		return c.scan(false)
	}
	v := scanned{gone: c.set.Gone()}
	var err error
	if v.View, err = c.set.Glance(c.area); err != nil || v.Block(c.member.Own.Slot).Stamp != c.own.durable || c.checkLife(v.View) != nil {
		return c.scan(false)
	}
	if !w.Blocking || c.set.Env.Now()-c.own.scannedAt >= queue.BeatPeriod {
		if held, err := c.obstacle(v, modeFor(w, v)); held != nil || err != nil {
			return c.scan(false)
		}
	}
	return v, c.member.Check()
}

// take checks a view against what we have written.
func (c *Claim) take(v store.View) error {
	seen := v.Block(c.member.Own.Slot)
	switch {
	case seen.Compare(c.own.durable) < 0:
		c.set.Vanished()
	case c.member.IsAhead(seen.Stamp):
		return errCopied
	case c.own.Stamp == layout.Stamp{}:
		c.own.resume(seen)
	}
	c.found, c.top, c.own.scannedAt = v, v.Top(), c.set.Env.Now()
	return nil
}

var errCopied = fmt.Errorf("%w: it has a block from a host that never joined, as in a copy made while in use; run leasefs convert", errs.ErrDamaged)

func (c *Claim) offset() int64 { return c.set.BlockAt(c.area, c.member.Own.Slot) }

// begin returns our block for its next write.
func (c *Claim) begin() layout.Block {
	b := c.own
	if !b.resumed {
		panic("area: a write of a block that has not been read")
	}
	b.Stamp, b.Host, b.Name, b.wroteAt = c.member.Stamp(), c.member.Owner(), c.member.Name(), c.set.Env.Now()
	if c.place.Ticket != 0 || c.queued {
		b.Ticket = c.place.Ticket
	}
	b.Passed, c.queued, c.unsure = max(b.Passed, c.place.Passed), c.place.Ticket != 0, true
	b.enter(c.Life)
	b.describe()
	return b.Block
}

func (c *Claim) wrote() { c.own.durable, c.unsure = c.own.Stamp, false }

// write stores our block on a majority.
func (c *Claim) write() error {
	block := c.begin()
	_, err := store.Step(c.set, c.offset(), func(d *store.Disk) (*store.Disk, error) { return d, d.Put(c.member.Term, &block, c.offset()) })
	if err == nil {
		c.wrote()
	}
	return err
}

// Token is also set while an upgrade that failed may still show.
func (c *Claim) Token() uint64 {
	if c.mode == layout.Shared && c.unsure {
		return c.ballot
	}
	return c.token
}

// Outstanding reports whether the disks may show a claim, a seat or a ticket.
func (c *Claim) Outstanding() bool {
	return c.mode != layout.Unclaimed || c.queued || c.seated || c.unsure
}

// setMode changes our claim in memory. No other local one may be in the block.
func (c *Claim) setMode(mode layout.Mode) {
	if c.own.claimant == c || mode != layout.Unclaimed {
		c.own.Mode, c.own.Brief, c.own.claimant = mode, c.Brief, c
	}
	if c.mode = mode; mode == layout.Unclaimed && c.own.claimant == c {
		c.own.Brief, c.own.claimant = false, nil
	}
}

// lower ends an exclusive hold, in memory. Its mark can go if its record is on a majority.
func (c *Claim) lower(mode layout.Mode) {
	if c.token != 0 {
		if c.own.Granted = c.token; c.own.Mark == c.token && c.own.Record.Version.Ballot == c.token && !c.unsure {
			c.own.Mark = 0
		}
	}
	c.setMode(mode)
	c.token = 0
}

func (c *Claim) Release() error {
	return c.with(func() error {
		c.lower(layout.Unclaimed)
		c.stand()
		c.archive()
		c.place.Ticket = 0
		return c.write()
	})
}

func (c *Claim) CanShare() error { return nil }

func (c *Claim) Share() error { return c.with(c.share) }

// share first sees an unfinished commit through, or other sharers would wait to settle it.
func (c *Claim) share() (err error) {
	if c.own.Mark == c.token && (c.unsure || c.own.Record.Version.Ballot != c.token) {
		err = c.settle()
	}
	c.lower(layout.Shared)
	return cmp.Or(c.write(), err)
}

// Retract leaves the claim shared.
func (c *Claim) Retract() error {
	return c.with(func() error {
		c.lower(layout.Shared)
		return c.write()
	})
}

func (c *Claim) Describe(p grant.Process) error {
	return c.with(func() error {
		if c.process = p; c.seated {
			c.own.show(c)
		}
		return c.write()
	})
}

func (c *Claim) Requested() (grant.Request, error) {
	r := c.member.Requested(c.area)
	return grant.Request{Before: r.Token + 1, Force: r.Force}, nil
}

// Verify needs no doubt to look hard: each scan reads the heartbeats too.
func (c *Claim) Verify(bool) error {
	return c.with(func() error {
		top := c.top
		v, err := c.scan(false)
		if c.top = top; !c.seated && v.Record().Version.Ballot > max(c.own.Ballot, top.Record.Version.Ballot) {
			c.member.Term.Lose(errors.New("another host has taken one of its leases"))
		}
		return err
	})
}

// Replaced is never so, since a resource cannot be removed while it is held.
func (c *Claim) Replaced() bool { return false }
