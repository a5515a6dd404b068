package rindex

import (
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// lverMargin is how far past a resource's last grant a stalled host's write can
// reach: one for a ballot under way, and one that newer sanlocks skip.
const lverMargin = 2

// Create returns the resource of that name, and whether it had to be made.
func (x *Index) Create(name string, numHosts int) (Resource, bool, error) {
	t, err := x.load()
	if err != nil {
		return Resource{}, false, err
	}
	for i := range x.entries {
		if t.entry(i).Name == name {
			return Resource{name, x.areaOf(i)}, false, nil
		}
	}
	ledger, err := t.ledger()
	if err != nil {
		return Resource{}, false, err
	}
	leader := ondisk.NewResourceLeader(x.Geometry, x.Lockspace, name, numHosts)
	entry, err := t.formatFreeArea(ledger, leader)
	if err != nil {
		return Resource{}, false, err
	}
	r := Resource{name, x.areaOf(entry)}
	return r, true, t.set(entry, ondisk.Entry{Offset: uint64(r.Offset), Name: name})
}

// Delete removes the entry of r, whose lease the caller holds at lver. The lver
// is recorded first, so that tokens go on rising if the name comes back.
func (x *Index) Delete(r Resource, lver uint64) error {
	t, err := x.load()
	if err != nil {
		return err
	}
	entry := x.entryOf(r.Offset)
	if t.entry(entry).Name != r.Name {
		return errs.ErrNotFound
	}
	ledger, err := t.ledger()
	if err != nil {
		return err
	}
	ledger.Lver, ledger.LastDeleted = max(ledger.Lver, lver), uint32(entry)
	header := x.Geometry.Sector(t.bytes, 0)
	ledger.Encode(header)
	if err := x.write(header, x.offset()); err != nil {
		return err
	}
	return t.set(entry, ondisk.Entry{})
}

// ledger returns the ledger, brought up to date with the entries. If there is
// none (nothing was deleted yet, or sanlock rebuilt the index) the areas of
// free entries tell the same story.
func (t table) ledger() (ondisk.Ledger, error) {
	x := t.index
	ledger, found := ondisk.DecodeLedger(t.bytes)
	for i := range x.entries {
		if !t.free(i) {
			ledger.Used = max(ledger.Used, uint32(i+1))
		}
	}
	for i := 0; !found && i < x.entries && i <= int(ledger.Used); i++ {
		if !t.free(i) {
			continue
		}
		sector, err := x.readOrBlank(x.areaOf(i))
		if err != nil {
			return ledger, err
		}
		if l := ondisk.DecodeLeader(sector); l.Magic == ondisk.ClearedMagic && l.Intact() && l.Lockspace == x.Lockspace {
			ledger.Lver, ledger.Used = max(ledger.Lver, l.Lver), max(ledger.Used, uint32(i+1))
		}
	}
	return ledger, nil
}

// formatFreeArea puts a resource in an area that was never used or, failing
// that, in one freed long ago: a stalled host may still write to a deleted one.
func (t table) formatFreeArea(ledger ondisk.Ledger, leader ondisk.Leader) (int, error) {
	x := t.index
	fits := int(min(int64(x.entries), x.Device.Capacity()/x.Geometry.Align-FirstArea))
	used := min(int(ledger.Used), fits)
	full := fmt.Errorf("%w: the storage and its index hold %d", errs.ErrFull, max(fits, 0))
	if used < fits {
		err := x.formatArea(used, leader, ledger.Lver)
		if !noSpace(err) {
			return used, err
		}
		full = fmt.Errorf("%w: %w", errs.ErrFull, err)
	}
	for step := range used {
		if i := (int(ledger.LastDeleted) + 1 + step) % used; t.free(i) {
			err := x.formatArea(i, leader, ledger.Lver)
			if noSpace(err) {
				err = fmt.Errorf("%w: %w", errs.ErrFull, err)
			}
			return i, err
		}
	}
	return 0, full
}

func noSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// formatArea writes a resource whose lver is above floor, and above anything
// that the area's earlier resource reached.
func (x *Index) formatArea(entry int, leader ondisk.Leader, floor uint64) error {
	g, at := x.Geometry, x.areaOf(entry)
	headSectors := ondisk.HeadSectors(int(leader.NumHosts))
	old, err := x.readOrBlank(at)
	if err != nil {
		return err
	}
	if l := ondisk.DecodeLeader(old); l.Intact() && (l.Magic == ondisk.ResourceMagic || l.Magic == ondisk.ClearedMagic) {
		if err := l.CheckResource(l.Lockspace, l.Name); errors.Is(err, errs.ErrUnsupported) {
			return fmt.Errorf("the free area at offset %d is %w", at, err)
		}
		floor = max(floor, l.Lver)
	}
	if floor > math.MaxUint64-lverMargin {
		return fmt.Errorf("%w: lver %d cannot be exceeded", errs.ErrDamaged, floor)
	}
	if floor > 0 {
		leader.Lver = floor + lverMargin
	}
	for _, sector := range x.sectorsBeyondHead() {
		if err := x.write(g.NewSector(), at+g.Sectors(sector)); err != nil {
			return err
		}
	}
	// The leader goes last: a host that remembers this name here may act on it.
	head := ondisk.NewResource(leader, g.Sectors(headSectors))
	if err := x.write(head[g.SectorSize:], at+g.Sectors(1)); err != nil {
		return err
	}
	return x.write(g.Sector(head, 0), at)
}

// sectorsBeyondHead are the other sectors that a new resource needs zeroed: the
// value block, and the last, so that a file covers the area that sanlock reads.
func (x *Index) sectorsBeyondHead() []int {
	last := int(x.Geometry.Align)/x.Geometry.SectorSize - 1
	if ondisk.LVBSector < last {
		return []int{last, ondisk.LVBSector}
	}
	return []int{last}
}

// readOrBlank reads one sector, which is blank if the storage ends before it.
func (s Storage) readOrBlank(off int64) ([]byte, error) {
	sector, err := s.readSectors(off, 1)
	if errors.Is(err, blockio.ErrPastEnd) {
		return s.Geometry.NewSector(), nil
	}
	return sector, err
}
