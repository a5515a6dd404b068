package area

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// A commit that was cut short can show at any later time:
//
//	A: mark--data--record------------------------------------lands
//	B:                      A is dead: reads the old record--------C reads A's
//
// So its mark comes first, where every successor sees it, and a successor that does
// commits what it has read with its own, higher ballot.

// Record returns the area's, and the block that has it, for a claim that is held.
func (c *Claim) Record() store.Block { return c.top }

// LastToken returns that of the area's last exclusive hold before ours.
func (c *Claim) LastToken() uint64 {
	return c.found.Highest(func(b store.Block) uint64 { return b.Granted })
}

// StandingOf returns that of the resource with that life.
func StandingOf(r layout.Record, life uint64) layout.Standing {
	if r.Life != life {
		return layout.Standing{}
	}
	return r.Standing
}

// SetValue needs no look at the old data: a caller holds no resource that has pins.
func (c *Claim) SetValue(value []byte) error {
	if len(value) > c.set.SectorSize {
		return fmt.Errorf("%w: the value is %d bytes; the limit is %d", errs.ErrTooLong, len(value), c.set.SectorSize)
	}
	return c.Commit(value)
}

// Commit replaces the data, for an exclusive claim. After an error the record is old or new.
func (c *Claim) Commit(data []byte) error {
	return c.with(func() error {
		return c.commit(layout.Record{Author: c.token, Life: c.Life, Standing: StandingOf(c.top.Record, c.Life)}, data)
	})
}

// End commits that the resource has been deleted.
func (c *Claim) End() error {
	return c.with(func() error { return c.commit(layout.Record{Author: c.token, Life: c.Life, Ended: true}, nil) })
}

// Edit commits what change makes of a resource's record, unless that fails. Pins that
// it takes out go to the history.
func (c *Claim) Edit(change func(*layout.Standing, *layout.Contents) error) error {
	return c.with(func() error { return c.edit(change) })
}

func (c *Claim) edit(change func(*layout.Standing, *layout.Contents) error) error {
	s, contents := StandingOf(c.top.Record, c.Life), layout.Contents{}
	if c.top.Record.Life == c.Life {
		data, err := c.set.Data(c.area, c.top)
		if err != nil {
			return err
		} else if contents, err = layout.DecodeContents(data, s.Pins); err != nil {
			return err
		}
	}
	before := slices.Clone(contents.Pins)
	if err := change(&s, &contents); err != nil {
		return err
	}
	data := contents.Encode()
	if s.Pins = len(contents.Pins); len(data)-len(contents.Value) > layout.PinRoom {
		return fmt.Errorf("%w: its %d pins would take over %d bytes, with their host names and notes", errs.ErrTooLong, s.Pins, layout.PinRoom)
	} else if err := c.commit(layout.Record{Author: c.token, Life: c.Life, Standing: s}, data); err != nil {
		return err
	}
	for _, p := range before {
		if !slices.ContainsFunc(contents.Pins, func(kept layout.Pin) bool { return kept.Ballot == p.Ballot }) {
			c.own.remember(layout.Past{Ballot: p.Ballot, Began: p.Began, Ended: c.now(), Outcome: layout.Unpinned, Name: p.Name})
		}
	}
	return nil
}

func (c *Claim) settle() error {
	data, err := c.set.Data(c.area, c.top)
	if err != nil {
		return err
	}
	return c.commit(c.top.Record, data)
}

func (c *Claim) commit(r layout.Record, data []byte) error {
	if c.token == 0 {
		panic("area: a commit without an exclusive claim")
	}
	last := c.own.Record
	r.Version = layout.RecordVersion{Ballot: c.token, Count: last.Version.Count + 1}
	r.Data = layout.Data{Buffer: 1 - last.Buffer, Size: len(data), Sum: layout.Sum(data)}
	// This also puts our last record on a majority, so nobody needs the buffer of the one before.
	c.own.Mark, c.own.Coming = c.token, r.Data
	if err := c.write(); err != nil {
		return err
	} else if err := c.writeData(r.Buffer, data); err != nil {
		return err
	} else if err := c.checkAlive(); err != nil {
		return err
	}
	c.own.Record = r
	err := c.write()
	if c.top = (store.Block{Slot: c.member.Own.Slot, Block: c.own.Block}); err != nil {
		return err
	}
	return c.checkAlive()
}

// checkAlive follows a write that any successor must see. Our clock cannot tell whether there
// is one, since it stands still while a virtual machine is paused.
func (c *Claim) checkAlive() error {
	err := c.set.Survey()
	return cmp.Or(c.member.Check(), err)
}

func (c *Claim) writeData(buffer int, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	sectors, at := make([]byte, c.set.Whole(len(data))), c.set.DataAt(c.area, c.member.Own.Slot, buffer)
	copy(sectors, data)
	_, err := store.Step(c.set, at, func(d *store.Disk) (*store.Disk, error) { return d, d.PutBytes(c.member.Term, sectors, at) })
	return err
}
