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

// New describes a resource to make.
type New struct {
	Name     string
	NumHosts int
	Creator  uint64 // the caller's host ID
}

// Create returns the resource of that name, and whether it had to be made.
// prepare gets a new one when it is formatted, but no other host can use it yet.
func (x *Index) Create(n New, prepare func(Resource) error) (Resource, bool, error) {
	t, err := x.load()
	if err != nil {
		return Resource{}, false, err
	}
	for i := range x.entries {
		if t.entry(i).Name == n.Name {
			return Resource{n.Name, x.areaOf(i)}, false, nil
		}
	}
	ledger, err := t.ledger()
	if err != nil {
		return Resource{}, false, err
	}
	entry, err := t.formatFreeArea(ledger, n)
	if err != nil {
		return Resource{}, false, err
	}
	r := Resource{n.Name, x.areaOf(entry)}
	if err := prepare(r); err != nil {
		return Resource{}, false, err
	}
	return r, true, t.set(entry, ondisk.Entry{Offset: uint64(r.Offset), Name: n.Name})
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
func (t table) formatFreeArea(ledger ondisk.Ledger, n New) (int, error) {
	x := t.index
	fits := int(min(int64(x.entries), x.Device.Capacity()/x.Geometry.Align-FirstArea))
	used := min(int(ledger.Used), fits)
	full := fmt.Errorf("%w: the storage and its index hold %d", errs.ErrFull, max(fits, 0))
	if used < fits {
		err := x.formatArea(used, n, ledger.Lver)
		if !noSpace(err) {
			return used, err
		}
		full = fmt.Errorf("%w: %w", errs.ErrFull, err)
	}
	for step := range used {
		if i := (int(ledger.LastDeleted) + 1 + step) % used; t.free(i) {
			err := x.formatArea(i, n, ledger.Lver)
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
func (x *Index) formatArea(entry int, n New, floor uint64) error {
	g, at := x.Geometry, x.areaOf(entry)
	leader := ondisk.NewResourceLeader(g, x.Lockspace, n.Name, n.NumHosts)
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
	head := ondisk.NewResource(leader, g.Sectors(ondisk.HeadSectors(int(leader.NumHosts))))
	if leader.Lver > 0 {
		// A late commit from the area's earlier life can replace the leader, but not this.
		ondisk.Block{Lver: leader.Lver}.Encode(g.Sector(head, ondisk.BlockSector(n.Creator)))
	}
	// The leader goes last: a host that remembers this name here may act on it.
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
