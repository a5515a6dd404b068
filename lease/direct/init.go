package direct

import (
	"cmp"
	"errors"
	"fmt"
	"math"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

const defaultIOTimeout = 10

func initArea(args []string) error {
	o, err := parseOptions(args, "sronzZA", 0)
	if err != nil {
		return err
	}
	a, areaErr := o.area()
	g, geometryErr := o.geometry()
	timeout, timeoutErr := o.number("-o", 255)
	numHosts, hostsErr := o.number("-n", math.MaxInt32)
	wipe, wipeErr := o.number("-z", 1)
	if err := cmp.Or(areaErr, geometryErr, timeoutErr, hostsErr, wipeErr); err != nil {
		return err
	}
	if wipe == 0 && (a.lockspace == "" || !a.isLockspace && a.resource == "") {
		return fmt.Errorf("%w: a name is empty", errs.ErrInvalid)
	}
	file, err := a.open(blockio.ReadWrite)
	if err != nil {
		return err
	}
	defer file.Close()
	if g, err = a.checkTarget(file, g); err != nil {
		return err
	}
	if a.isLockspace {
		return writeLockspace(file, a.offset, g, ondisk.NewLockspace(g, a.lockspace, uint16(cmp.Or(timeout, defaultIOTimeout))))
	}
	leader := ondisk.NewResourceLeader(g, a.lockspace, a.resource, numHosts)
	if wipe == 1 {
		leader.Magic, leader.WriteTimestamp = ondisk.ClearedMagic, env.Timestamp(env.Real{})
	}
	return file.Write(ondisk.NewResource(leader, g.Align), a.offset, ioTimeout)
}

// checkTarget settles the geometry, and refuses before anything is written.
func (a area) checkTarget(file *blockio.File, g ondisk.Geometry) (ondisk.Geometry, error) {
	if g == (ondisk.Geometry{}) {
		g, _ = ondisk.NewGeometry(file.SectorSize(), 0)
	}
	if g.SectorSize < file.SectorSize() {
		return g, fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, g.SectorSize, file.SectorSize())
	}
	if a.offset%g.Align != 0 {
		return g, fmt.Errorf("%w: offset %d is not a multiple of the align size %d", errs.ErrInvalid, a.offset, g.Align)
	}
	sector, err := readRecord(file, a.offset)
	if err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return g, err
	}
	old := ondisk.DecodeLeader(sector)
	for _, err := range []error{old.CheckSlot(old.Lockspace), old.CheckResource(old.Lockspace, old.Name)} {
		if errors.Is(err, errs.ErrUnsupported) {
			return g, fmt.Errorf("the record at offset %d is left as it is: it is %w", a.offset, err)
		}
	}
	return g, file.Reserve(a.offset, g.Align)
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
