package rindex

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"syscall"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// LverMargin is how far past a resource's last grant a stalled host's write can
// reach: one for a ballot under way, and one that newer sanlocks skip.
const LverMargin = 2

// New describes a resource to make.
type New struct {
	Name     string
	NumHosts int
	Creator  uint64 // the caller's host ID
	// Reserved are offsets within resources that may have no entry. Their areas are not used.
	Reserved []int64
}

// formatFreeArea puts a resource in an area that was never used or, failing
// that, in one freed long ago: a stalled host may still write to a deleted one.
func (e *Editor) formatFreeArea(taken []bool, ledger ondisk.Ledger, n New) (int, error) {
	fits := int(min(int64(e.Entries), (e.Device.Capacity()-e.AreaOf(0))/e.Geometry.Align))
	used := min(int(ledger.Used), fits)
	var barred, noRoom error
	for i := used; i < fits && noRoom == nil; i++ {
		switch err := e.formatArea(i, n, ledger.Lver); {
		case errors.Is(err, errBarred):
			barred = err
		case noSpace(err):
			noRoom = fmt.Errorf("%w: %w", errs.ErrFull, err)
		default:
			return i, err
		}
	}
	for step := range used {
		i := (int(ledger.LastDeleted) + 1 + step) % used
		if taken[i] {
			continue
		}
		switch err := e.formatArea(i, n, ledger.Lver); {
		case errors.Is(err, errBarred):
			barred = err
		case noSpace(err):
			return 0, fmt.Errorf("%w: %w", errs.ErrFull, err)
		default:
			return i, err
		}
	}
	return 0, cmp.Or(barred, noRoom, fmt.Errorf("%w: the storage and its index hold %d", errs.ErrFull, max(fits, 0)))
}

func noSpace(err error) bool {
	return errors.Is(err, syscall.ENOSPC) || errors.Is(err, syscall.EDQUOT) || errors.Is(err, syscall.EFBIG)
}

// formatArea writes a resource whose lver is above floor, and above anything
// that the area's earlier resource reached.
func (e *Editor) formatArea(entry int, n New, floor uint64) error {
	if err := e.checkEntry(entry, ondisk.AddEntry); err != nil {
		return err
	}
	g, at := e.Geometry, e.AreaOf(entry)
	reached, err := e.inspectFree(at)
	if err != nil {
		return err
	}
	leader := ondisk.NewResourceLeader(g, e.Lockspace, n.Name, n.NumHosts)
	if floor = max(floor, reached); floor > math.MaxUint64-LverMargin {
		return fmt.Errorf("%w: lver %d cannot be exceeded", errs.ErrDamaged, floor)
	}
	if floor > 0 {
		leader.Lver = floor + LverMargin
	}
	if err := e.announce(ondisk.FormatArea, entry, ""); err != nil {
		return err
	}
	if err := e.clearTail(at, reached > 0); err != nil {
		return err
	}
	head := ondisk.NewResource(leader, g.Sectors(ondisk.HeadSectors(int(leader.NumHosts))))
	if leader.Lver > 0 {
		// A late commit from the area's earlier life can replace the leader, but not this.
		ondisk.Block{Lver: leader.Lver, Edition: ondisk.Edition{Life: leader.Lver}}.Encode(g.Sector(head, ondisk.BlockSector(n.Creator)))
	}
	// The leader goes last: a host that remembers this name here may act on it.
	if err := e.write(head[g.SectorSize:], at+g.Sectors(1)); err != nil {
		return err
	}
	return e.write(g.Sector(head, 0), at)
}

// inspectFree returns the lver that a free area has reached, or why it may not be used.
func (e *Editor) inspectFree(at int64) (uint64, error) {
	old, err := e.readOrBlank(at)
	if err != nil {
		return 0, err
	}
	l := ondisk.DecodeLeader(old)
	if e.Guest && (isHeader(old) || l.Magic == ondisk.DeltaMagic || l.Magic == ondisk.ResourceMagic && l.Lockspace != e.Lockspace && l.Lockspace != "") {
		return 0, fmt.Errorf("%w: the next area, at offset %d, holds another lockspace's records", errs.ErrFull, at)
	}
	if ondisk.Blank(old) {
		return 0, nil
	}
	if !l.Intact() || l.Magic != ondisk.ResourceMagic && l.Magic != ondisk.ClearedMagic {
		return e.pastUse(at, math.MaxUint64)
	}
	if err := l.CheckResource(l.Lockspace, l.Name); errors.Is(err, errs.ErrUnsupported) {
		return 0, fmt.Errorf("the free area at offset %d is %w", at, err)
	}
	begun, err := e.pastUse(at, l.NumHosts)
	// A creation that was cut short may have lver 1 on its way here.
	return max(l.Lver, begun, 1), err
}

// clearTail zeroes the value block, with its spares if the area was used, and the
// last sector, so that a file covers the area that sanlock reads.
func (e *Editor) clearTail(at int64, used bool) error {
	g := e.Geometry
	last := int(g.Align)/g.SectorSize - 1
	if err := e.write(g.NewSector(), at+g.Sectors(last)); err != nil || last < ondisk.LVBSector {
		return err
	}
	sectors := 1
	if used {
		// They are nearly always blank, and writing them could take space in a sparse file.
		spares, err := e.readSectors(at+g.Sectors(ondisk.LVBSector+1), ondisk.SpareValues)
		if err != nil {
			return err
		} else if !ondisk.Blank(spares) {
			sectors += ondisk.SpareValues
		}
	}
	return e.write(make([]byte, g.Sectors(sectors)), at+g.Sectors(ondisk.LVBSector))
}
