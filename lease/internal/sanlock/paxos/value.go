package paxos

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// While a lost holder's write may still land on the value block, the value lives
// in a spare sector, which the latest journal names. The block gets a copy, for
// sanlock; and bytes there that no journal knows are sanlock's, and count.

// checkValueBlock goes by the geometry of the leader last read.
func (a *Area) checkValueBlock() error {
	switch g := a.Geometry; {
	case a.replicated():
		return fmt.Errorf("%w: it is on several disks, whose copies could differ", errs.ErrNoValue)
	case g.Sectors(ondisk.LVBSector+1) > g.Align:
		return fmt.Errorf("%w: with geometry %v it would lie outside the area", errs.ErrNoValue, g)
	}
	return nil
}

// Value returns the value, less trailing NULs.
func (a *Area) Value() ([]byte, error) {
	// A write of ours that timed out could yet change it, under a sharer on this host.
	if err := a.settled(); err != nil {
		return nil, err
	}
	v, err := a.read(everyHost)
	if err != nil {
		return nil, err
	}
	found, err := a.findValue(v.journals())
	return bytes.TrimRight(found.sector, "\x00"), err
}

type storedValue struct {
	sector   []byte
	home     uint8
	blockSum uint32
}

func (a *Area) findValue(journals []ondisk.Journal) (v storedValue, err error) {
	if err := a.checkValueBlock(); err != nil {
		return v, err
	}
	if v.sector, err = a.readValueAt(0); err != nil {
		return v, err
	}
	v.blockSum = ondisk.ValueSum(v.sector)
	if len(journals) == 0 {
		return v, nil
	}
	latest := journals[len(journals)-1]
	known := v.blockSum == latest.OldSum || slices.ContainsFunc(journals, func(j ondisk.Journal) bool { return j.Sum == v.blockSum })
	if latest.Home != 0 && known {
		v.home = latest.Home
		v.sector, err = a.readValueAt(v.home)
	}
	return v, err
}

func (a *Area) readValueAt(place uint8) ([]byte, error) {
	sector := a.Geometry.NewSector()
	if err := a.replica(0).readAt(sector, ondisk.LVBSector+int(place)); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return nil, err
	}
	return sector, nil
}

// SetValue replaces the value of a lease that is held exclusively.
func (c *Claim) SetValue(value []byte) error {
	if err := c.area.checkValueBlock(); err != nil {
		return err
	}
	sector := c.area.Geometry.NewSector()
	if copy(sector, value) < len(value) {
		return fmt.Errorf("%w: the value is %d bytes; the limit is one sector, %d", errs.ErrTooLong, len(value), len(sector))
	}
	return c.storeValue(func([]byte) []byte { return sector })
}

// settleValue stores the value anew if a lost holder's write could change it under
// a later lease, or if it may go back to its block.
func (c *Claim) settleValue() error {
	if len(c.journals) == 0 || c.journals[0].Change != ondisk.SetValue {
		return nil
	}
	unsafe, err := c.unsafePlaces(c.journals)
	if err != nil {
		return err
	}
	// One that is unfinished may yet name another home.
	latest := c.journals[len(c.journals)-1]
	place, err := safePlace(latest.Home, unsafe)
	settled := err == nil && place == latest.Home && (len(unsafe) == 0 || !latest.Unfinished())
	if settled {
		return nil
	}
	return c.storeValue(func(old []byte) []byte { return old })
}

func (c *Claim) storeValue(change func(old []byte) []byte) error {
	if err := c.area.settled(); err != nil {
		return err
	}
	scan, err := c.scanHeld()
	if err != nil {
		return err
	}
	// Before the value is read: a write that has drained since may have changed it.
	unsafe, err := c.unsafePlaces(scan.journals())
	if err != nil {
		return err
	}
	old, err := c.area.findValue(scan.journals())
	if err != nil {
		return err
	}
	sector := change(old.sector)
	j := ondisk.Journal{Change: ondisk.SetValue, Home: old.home, Sum: ondisk.ValueSum(sector), OldSum: old.blockSum}
	if j.Target, err = safePlace(old.home, unsafe); err != nil {
		return err
	}
	if err := c.Announce(j); err != nil {
		return err
	}
	for _, place := range slices.Compact([]uint8{j.Target, 0}) {
		if err := c.area.write(step{sector: sector, at: ondisk.LVBSector + int(place)}); err != nil {
			return err
		}
	}
	own := c.known.own
	own.Journal.Home, own.Journal.OldSum, own.Journal.Writer = j.Target, j.Sum, ondisk.Owner{}
	return c.writeBlock(own)
}

// unsafePlaces lists where a lost holder's write may still land.
func (c *Claim) unsafePlaces(journals []ondisk.Journal) (places []uint8, err error) {
	for _, j := range journals {
		if mayLand, err := c.MayLand(j); err != nil {
			return nil, err
		} else if mayLand {
			places = append(places, 0, j.Target)
		}
	}
	return places, nil
}

// safePlace prefers the value block, and then where the value is.
func safePlace(home uint8, unsafe []uint8) (uint8, error) {
	if len(unsafe) > 0 && !slices.Contains(unsafe, home) {
		return home, nil
	}
	for place := range uint8(ondisk.SpareValues + 1) {
		if !slices.Contains(unsafe, place) {
			return place, nil
		}
	}
	return 0, fmt.Errorf("%d silent hosts may still write its value; run leasefs forget for those that are gone", len(unsafe)/2)
}
