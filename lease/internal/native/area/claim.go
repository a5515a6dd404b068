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
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Claim is a [grant.Claim].
type Claim struct {
	// Life is that of the resource that the caller means, or 0 for an area that always exists.
	Life uint64
	// Above is a ballot that its own must exceed.
	Above uint64

	member  *member.Member
	set     *store.Set
	area    layout.Area
	process grant.Process

	// own is our block as last begun, and durable the stamp of the last that a majority took.
	own     layout.Block
	durable layout.Stamp
	wroteAt time.Duration
	// found is the area at the last scan, and top the block that has its record.
	found store.View
	top   store.Block
	// token is the ballot of an exclusive claim that has passed.
	token uint64

	place   queue.Place
	blocker store.Block // the holder that was last in the way
}

// NewClaim returns one that has read nothing yet.
func NewClaim(m *member.Member, a layout.Area, p grant.Process) *Claim {
	return &Claim{member: m, set: m.Set, area: a, process: p, place: queue.Place{Host: m.Owner().Host}}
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
			c.durable = c.own.Stamp
		}
		err = c.take(v.View)
	}
	return v, cmp.Or(c.member.Check(), err)
}

// take checks a view against what we have written.
func (c *Claim) take(v store.View) error {
	seen := v.Block(c.member.Own.Slot)
	switch {
	case seen.Compare(c.durable) < 0:
		c.set.Vanished()
	case c.member.IsAhead(seen.Stamp):
		return errCopied
	case c.own.Stamp == layout.Stamp{}:
		// Until our first write, we keep what the slot's earlier claims and owners have left.
		c.own = layout.Block{Ballot: seen.Ballot, Granted: seen.Granted, Mark: seen.Mark, Coming: seen.Coming, Record: seen.Record, Turn: seen.Turn, Passed: seen.Passed}
	}
	c.found, c.top = v, v.Top()
	return nil
}

var errCopied = fmt.Errorf("%w: it has a block from a host that never joined, as in a copy made while in use; run leasefs convert", errs.ErrDamaged)

func (c *Claim) offset() int64 { return c.set.BlockAt(c.area, c.member.Own.Slot) }

// begin returns our block for its next write.
func (c *Claim) begin() layout.Block {
	b := &c.own
	b.Stamp, b.Host, c.wroteAt = c.member.Stamp(), c.member.Owner(), c.set.Env.Now()
	b.Ticket, b.Passed = c.place.Ticket, max(b.Passed, c.place.Passed)
	b.PID, b.Command, b.Note = uint32(c.process.PID), c.process.Command[:min(len(c.process.Command), layout.MaxCommand)], c.process.Note
	return *b
}

// write stores our block on a majority.
func (c *Claim) write() error {
	block := c.begin()
	_, err := store.Step(c.set, c.offset(), func(d *store.Disk) (*store.Disk, error) { return d, d.Put(c.member.Term, &block, c.offset()) })
	if err == nil {
		c.durable = block.Stamp
	}
	return err
}

// isDurable reports whether the last write has succeeded.
func (c *Claim) isDurable() bool { return c.durable == c.own.Stamp }

// Token is also set while an upgrade that failed may still show.
func (c *Claim) Token() uint64 {
	if c.own.Mode == layout.Shared && !c.isDurable() {
		return c.own.Ballot
	}
	return c.token
}

// Outstanding reports whether the disks may show a claim or a ticket.
func (c *Claim) Outstanding() bool {
	return c.own.Mode != layout.Unclaimed || c.own.Ticket != 0 || !c.isDurable()
}

// lower ends an exclusive hold, in memory. Its mark can go if its record is on a majority.
func (c *Claim) lower(mode layout.Mode) {
	if c.token != 0 {
		if c.own.Granted = c.token; c.own.Mark == c.token && c.own.Record.Version.Ballot == c.token && c.isDurable() {
			c.own.Mark = 0
		}
	}
	c.own.Mode, c.token = mode, 0
}

func (c *Claim) Release() error {
	c.lower(layout.Unclaimed)
	c.place.Ticket, c.process = 0, grant.Process{}
	return c.write()
}

func (c *Claim) CanShare() error { return nil }

// Share first sees an unfinished commit through, or other sharers would wait to settle it.
func (c *Claim) Share() (err error) {
	if c.own.Mark == c.token && (!c.isDurable() || c.own.Record.Version.Ballot != c.token) {
		err = c.settle()
	}
	c.lower(layout.Shared)
	return cmp.Or(c.write(), err)
}

// Retract leaves the claim shared.
func (c *Claim) Retract() error {
	c.lower(layout.Shared)
	return c.write()
}

func (c *Claim) Describe(p grant.Process) error {
	c.process = p
	return c.write()
}

func (c *Claim) Requested() (grant.Request, error) {
	r := c.member.Requested(c.area)
	return grant.Request{Before: r.Token + 1, Force: r.Force}, nil
}

// Verify needs no doubt to look hard: each scan reads the heartbeats too.
func (c *Claim) Verify(bool) error {
	top := c.top
	v, err := c.scan(false)
	if c.top = top; v.Record().Version.Ballot > max(c.own.Ballot, top.Record.Version.Ballot) {
		c.member.Term.Lose(errors.New("another host has taken one of its leases"))
	}
	return err
}

// Replaced is never so, since a resource cannot be removed while it is held.
func (c *Claim) Replaced() bool { return false }
