package direct

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// ioTimeout limits each I/O where no protocol sets a limit.
const ioTimeout = 60 * time.Second

// disk is a Place, opened.
type disk struct {
	Place
	file *blockio.File
	err  error // why there is no file
}

func (c *call) open(p Place, mode blockio.Mode) disk {
	file, err := blockio.Open(p.Path, mode)
	if err == nil {
		c.files = append(c.files, file)
		if store.Examine(p.Path, file, ioTimeout).Magic == layout.Magic {
			return disk{p, nil, fmt.Errorf("%w: %s is in leasefs's native format, and direct is only for sanlock's; use status or check", errs.ErrUnsupported, p.Path)}
		}
	}
	return disk{p, file, err}
}

// sameAs reports whether two paths lead to one area.
func (d disk) sameAs(other disk) bool {
	a, aErr := os.Stat(d.Path)
	b, bErr := os.Stat(other.Path)
	return d.Offset == other.Offset && aErr == nil && bErr == nil && os.SameFile(a, b)
}

// readRecord returns the smallest read that has the record at off. With
// blockio.ErrPastEnd it is padded with zeros.
func readRecord(dev blockio.Device, off int64) ([]byte, error) {
	sector := make([]byte, dev.SectorSize())
	within := off % int64(len(sector))
	if within%ondisk.MinSector != 0 {
		return nil, fmt.Errorf("%w: offset %d is not a multiple of %d", errs.ErrInvalid, off, ondisk.MinSector)
	}
	return sector[within:], dev.Read(sector, off-within, ioTimeout)
}

func leaderAt(dev blockio.Device, offset int64) (ondisk.Leader, error) {
	sector, err := readRecord(dev, offset)
	if err != nil {
		return ondisk.Leader{}, err
	}
	return ondisk.DecodeLeader(sector), nil
}

func isLeader(magic uint32) bool { return magic == ondisk.DeltaMagic || magic == ondisk.ResourceMagic }

func isSectorSize(size uint32) bool { return size == ondisk.MinSector || size == ondisk.MaxSector }

func describe(flaw error) error {
	if flaw == nil {
		return nil
	}
	return fmt.Errorf("the record is %w", flaw)
}

// device stands in for a disk that could not be opened, which still counts towards the total.
func (d disk) device() blockio.Device {
	if d.err != nil {
		return missing{d.err}
	}
	return d.file
}

type missing struct{ err error }

func (m missing) Read([]byte, int64, time.Duration) error  { return m.err }
func (m missing) Write([]byte, int64, time.Duration) error { return m.err }
func (missing) Pending(int64, int64) bool                  { return false }
func (missing) SectorSize() int                            { return ondisk.MinSector }
func (missing) Capacity() int64                            { return 0 }

func (d disk) member() diskset.Disk {
	return diskset.Disk{Device: d.device(), Offset: d.Offset, Label: fmt.Sprintf("%s at offset %d", d.Path, d.Offset)}
}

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
