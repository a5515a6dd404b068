package direct

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

var errEmptyName = fmt.Errorf("%w: a name is empty", errs.ErrInvalid)

func (c *call) init() error {
	onLockspace, areaErr := c.onLockspace()
	g, geometryErr := c.geometry()
	timeout, timeoutErr := c.timeout()
	numHosts, hostsErr := c.number("-n", math.MaxInt32)
	wipe, wipeErr := c.number("-z", 1)
	if err := cmp.Or(areaErr, geometryErr, timeoutErr, hostsErr, wipeErr); err != nil {
		return err
	}
	if onLockspace {
		return c.initLockspace(g, timeout)
	}
	return c.initResource(g, numHosts, wipe == 1)
}

func (c *call) initLockspace(g ondisk.Geometry, timeout time.Duration) error {
	ls, err := c.openLockspace(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if ls.Name == "" {
		return errEmptyName
	}
	if g, err = prepare(g, 1, ls.disk); err != nil {
		return err
	}
	return writeLockspace(ls.file, ls.Offset, g, ondisk.NewLockspace(g, ls.Name, uint16(timeout/time.Second)))
}

func (c *call) initResource(g ondisk.Geometry, numHosts int, wipe bool) error {
	r, err := c.openResource(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if !wipe && (r.Lockspace == "" || r.Name == "") {
		return errEmptyName
	}
	if g, err = prepare(g, 1, r.disks...); err != nil {
		return err
	}
	leader := ondisk.NewResourceLeader(g, r.Lockspace, r.Name, numHosts)
	if wipe {
		leader.Magic, leader.WriteTimestamp = ondisk.ClearedMagic, env.Timestamp(c.env)
	}
	area, marks := ondisk.NewResource(leader, g.Align), diskset.NewMarks(c.env, len(r.disks))
	isSet := len(r.disks) > 1 && !wipe
	for i, d := range r.disks {
		if isSet {
			marks[i].Encode(area[g.MemberOffset():])
		}
		if err := d.file.Write(area, d.Offset, ioTimeout); err != nil {
			return err
		}
	}
	if isSet {
		return checkDistinct(r.disks, g)
	}
	return nil
}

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

// writeLockspace writes the first slot last: that makes the lockspace exist.
func writeLockspace(dev blockio.Device, offset int64, g ondisk.Geometry, area []byte) error {
	first := g.NewSector()
	copy(first, area)
	clear(g.Sector(area, 0))
	if err := dev.Write(area, offset, ioTimeout); err != nil {
		return err
	}
	return dev.Write(first, offset, ioTimeout)
}
