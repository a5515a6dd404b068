package direct

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

var errEmptyName = fmt.Errorf("%w: a name is empty", errs.ErrInvalid)

// prepare settles the geometry of so many areas on each disk, and refuses before
// anything is written. Every disk is needed: one left out would keep its old state.
func prepare(g ondisk.Geometry, areas int64, disks ...disk) (ondisk.Geometry, error) {
	sectorSize := 0
	for _, d := range disks {
		if d.err != nil {
			return g, d.err
		}
		sectorSize = max(sectorSize, d.file.SectorSize())
	}
	if g == (ondisk.Geometry{}) {
		g, _ = ondisk.NewGeometry(sectorSize, 0)
	}
	if g.SectorSize < sectorSize {
		return g, fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, g.SectorSize, sectorSize)
	}
	for _, d := range disks {
		if d.Offset%g.Align != 0 {
			return g, fmt.Errorf("%w: offset %d is not a multiple of the align size %d", errs.ErrInvalid, d.Offset, g.Align)
		}
		for area := range areas {
			if err := checkOverwrite(d.file, d.Offset+area*g.Align); err != nil {
				return g, err
			}
		}
	}
	for _, d := range disks {
		if err := d.file.Reserve(d.Offset, areas*g.Align); err != nil {
			return g, err
		}
	}
	return g, nil
}

// checkOverwrite refuses a place that has a sound record of an unknown kind.
func checkOverwrite(dev blockio.Device, offset int64) error {
	sector, err := readRecord(dev, offset)
	if err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return err
	}
	if err := checkKnown(sector); err != nil {
		return fmt.Errorf("the record at offset %d is left as it is: it is %w", offset, err)
	}
	return nil
}

// checkKnown fails if the sector has a sound record with an unknown version or flags.
func checkKnown(sector []byte) error {
	l, h := ondisk.DecodeLeader(sector), ondisk.DecodeIndexHeader(sector)
	if _, err := h.Check(ondisk.Geometry{}, h.Lockspace, 0); errors.Is(err, errs.ErrUnsupported) {
		return coded{codeIndexVersion, err}
	}
	for _, err := range []error{l.CheckSlot(l.Lockspace), l.CheckResource(l.Lockspace, l.Name)} {
		if errors.Is(err, errs.ErrUnsupported) {
			return err
		}
	}
	return nil
}
