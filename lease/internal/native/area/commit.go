package area

import (
	"fmt"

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

func (c *Claim) SetValue(value []byte) error {
	if limit := c.set.DataSize(c.area); len(value) > limit {
		return fmt.Errorf("%w: the value is %d bytes; the limit is %d", errs.ErrTooLong, len(value), limit)
	}
	return c.Commit(value)
}

// Commit replaces the data, for an exclusive claim. After an error the record is old or new.
func (c *Claim) Commit(data []byte) error {
	return c.commit(layout.Record{Author: c.token, Life: c.Life}, data)
}

// End commits that the resource has been deleted.
func (c *Claim) End() error {
	return c.commit(layout.Record{Author: c.token, Life: c.Life, Ended: true}, nil)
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
	// Once our last record is on a majority, nobody needs the buffer of the one before.
	if c.own.Mark != c.token || !c.isDurable() {
		c.own.Mark = c.token
		if err := c.write(); err != nil {
			return err
		}
	}
	last := c.own.Record
	r.Version, r.Buffer, r.Size, r.Sum = layout.RecordVersion{Ballot: c.token, Count: last.Version.Count + 1}, 1-last.Buffer, len(data), layout.Sum(data)
	err := store.ErrChanged
	for err == store.ErrChanged {
		// Both go by the same settings, or a new disk could be given the record without its data.
		config := c.set.Config()
		if err = c.writeData(config, r.Buffer, data); err == nil {
			err = c.writeRecord(config, r)
		}
	}
	if err != nil {
		return err
	}
	return c.member.Check()
}

func (c *Claim) writeData(config *store.Config, buffer int, data []byte) error {
	if len(data) == 0 {
		return nil
	}
	sectors, at := make([]byte, c.set.Whole(len(data))), c.set.DataAt(c.area, c.member.Own.Slot, buffer)
	copy(sectors, data)
	_, err := store.Run(c.set, config, at, func(d *store.Disk) (*store.Disk, error) { return d, d.PutBytes(c.member.Term, sectors, at) })
	return err
}

func (c *Claim) writeRecord(config *store.Config, r layout.Record) error {
	c.own.Record = r
	block := c.begin()
	c.top = store.Block{Slot: c.member.Own.Slot, Block: block}
	_, err := store.Run(c.set, config, c.offset(), func(d *store.Disk) (*store.Disk, error) { return d, d.Put(c.member.Term, &block, c.offset()) })
	if err == nil {
		c.durable = block.Stamp
	}
	return err
}
