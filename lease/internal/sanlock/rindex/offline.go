package rindex

import (
	"bytes"
	"errors"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Offline is an index at any offset, read whole and changed in memory, for
// tools that take no lease. Nothing is written before Save.
type Offline struct {
	Layout

	stored, area []byte
	ledger       ondisk.Ledger
	hadLedger    bool
	dropped      bool // the ledger has news
}

// LoadOffline reads the area of an index with that many entries. It does not
// check the header. What lies past the end of the storage is blank.
func LoadOffline(s Storage, offset int64, entries int) (*Offline, error) {
	stored, err := ReadPadded(s.Device, offset, s.Geometry.Align, s.Timeout)
	if err != nil {
		return nil, err
	}
	x := &Offline{Layout: Layout{s, offset, entries}, stored: stored, area: slices.Clone(stored)}
	x.ledger, x.hadLedger = ondisk.DecodeLedger(x.stored)
	return x, nil
}

// Entry returns an entry, with the changes so far.
func (x *Offline) Entry(i int) ondisk.Entry {
	sector, within := x.locate(i)
	return ondisk.DecodeEntry(x.area[sector+within:])
}

// Set changes an entry. If it had a name, call Drop first.
func (x *Offline) Set(i int, e ondisk.Entry) error {
	return x.inMemory(x.area).SetEntry(i, e, func(ondisk.Entry) error { return nil })
}

// Reset empties the index, and gives it another header. Call Drop for each name first.
func (x *Offline) Reset(h ondisk.IndexHeader) error {
	clear(x.area)
	x.Entries = int(h.MaxResources)
	return x.inMemory(x.area).SetHeader(h)
}

// Drop notes in the ledger that an entry's resource reached lver, and is no more.
func (x *Offline) Drop(entry int, lver uint64) {
	x.ledger.Lver, x.ledger.LastDeleted = max(x.ledger.Lver, lver), uint32(entry)
	x.ledger.Used, x.dropped = max(x.ledger.Used, uint32(entry+1)), true
}

// Leaders shows visit the first record of each entry's area, up to the end of
// the storage. On the way the ledger learns what the leaders remember.
func (x *Offline) Leaders(visit func(entry int, l ondisk.Leader)) error {
	for i := range x.Entries {
		sector, err := x.readSectors(x.AreaOf(i), 1)
		if errors.Is(err, blockio.ErrPastEnd) {
			break
		} else if err != nil {
			return err
		}
		l := ondisk.DecodeLeader(sector)
		x.recall(&x.ledger, i, l, ondisk.LedgerDamaged(x.stored))
		visit(i, l)
	}
	return nil
}

// Save writes the sectors that changed. The header's goes first, so that tokens
// go on rising wherever a crash stops it. An index with nothing to remember
// gets no ledger, and so has sanlock's bytes.
func (x *Offline) Save() error {
	if x.dropped && !x.hadLedger || ondisk.LedgerDamaged(x.stored) && !ondisk.LedgerDamaged(x.area) {
		// A ledger is believed, so the first must have all that the areas say. So
		// must one that replaces the only sign that there was one.
		if err := x.Leaders(func(int, ondisk.Leader) {}); err != nil {
			return err
		}
	}
	if x.hadLedger || x.ledger.Lver > 0 {
		if err := x.inMemory(x.area).RaiseLedger(func([]byte) (ondisk.Ledger, error) { return x.ledger, nil }); err != nil {
			return err
		}
	}
	size := x.Geometry.SectorSize
	changed := func(at int) bool { return at < len(x.area) && !bytes.Equal(x.area[at:at+size], x.stored[at:at+size]) }
	for start := 0; start < len(x.area); start += size {
		if !changed(start) {
			continue
		}
		end := start + size
		for start > 0 && changed(end) {
			end += size
		}
		if err := x.write(x.area[start:end], x.Offset+int64(start)); err != nil {
			return err
		}
		start = end - size
	}
	return nil
}
