package sanlock

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// formatTimeout limits each I/O of formatting, which moves whole areas.
const formatTimeout = 60 * time.Second

// FormatOptions are documented in package lease.
type FormatOptions struct {
	Hosts      int
	IOTimeout  time.Duration
	SectorSize int
	Align      int64
	NewFile    bool
	Force      bool
	Forget     bool
	Progress   func(message string)
}

// Format makes a lockspace on a device, once reserve has found room for it.
func Format(ctx context.Context, e env.Env, dev blockio.Device, reserve func(off, size int64) error, name string, o FormatOptions) error {
	g, settings, err := o.resolve(e, dev)
	if err != nil {
		return err
	}
	size := rindex.FirstArea * g.Align
	if o.Force {
		err = awaitSilence(ctx, e, dev, o)
	} else {
		err = checkBlank(dev, g)
	}
	if err = cmp.Or(err, context.Cause(ctx)); err != nil {
		return err
	}
	if err := reserve(0, size); err != nil {
		return err
	}
	// The first sector makes the lockspace exist, so it goes first and comes last.
	area := ondisk.NewLockspace(g, name, settings.IOTimeout)
	settings.Encode(area[g.SettingsAt():])
	if err := dev.Write(g.NewSector(), 0, formatTimeout); err != nil {
		return err
	}
	if err := rindex.Format(rindex.Storage{Device: dev, Geometry: g, Lockspace: name, Timeout: formatTimeout}, int(settings.Hosts)); err != nil {
		return err
	}
	if err := dev.Write(area[g.SectorSize:], g.Sectors(1), formatTimeout); err != nil {
		return err
	}
	return dev.Write(g.Sector(area, 0), 0, formatTimeout)
}

func (o FormatOptions) resolve(e env.Env, dev blockio.Device) (ondisk.Geometry, ondisk.Settings, error) {
	sectorSize := cmp.Or(o.SectorSize, physicalSectorSize(dev))
	if o.SectorSize == 0 && o.Align > ondisk.MiB {
		sectorSize = ondisk.MaxSector // the only size that goes with it
	}
	g, err := ondisk.NewGeometry(sectorSize, o.Align)
	hosts := cmp.Or(o.Hosts, DefaultHosts)
	switch least := (rindex.FirstArea + 1) * g.Align; {
	case err != nil:
	case g.SectorSize < dev.SectorSize():
		err = fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, g.SectorSize, dev.SectorSize())
	case hosts < 1 || hosts > g.MaxHosts():
		err = fmt.Errorf("%w: %d hosts; geometry %v allows 1 to %d", errs.ErrInvalid, hosts, g, g.MaxHosts())
	case dev.Capacity() < least:
		err = fmt.Errorf("%w: the device has %d bytes; with geometry %v one resource needs %d; %s", errs.ErrUnsupported, dev.Capacity(), g, least, howToFit(dev))
	}
	uuid := slots.NewNonce(e)
	uuid[6], uuid[8] = uuid[6]&0x0f|0x40, uuid[8]&0x3f|0x80 // version 4
	timeout := cmp.Or(o.IOTimeout, DefaultIOTimeout)
	return g, ondisk.Settings{UUID: uuid, Hosts: uint32(hosts), IOTimeout: uint16(timeout / time.Second)}, err
}

// physicalSectorSize keeps hosts out of each other's physical sectors, where a
// write that is torn by a loss of power would damage its neighbours.
func physicalSectorSize(dev blockio.Device) int {
	if disk, ok := dev.(interface{ PhysicalSectorSize() int }); ok {
		return disk.PhysicalSectorSize()
	}
	return dev.SectorSize()
}

func howToFit(dev blockio.Device) string {
	const least = (rindex.FirstArea + 1) * ondisk.MiB
	if dev.Capacity() < least {
		return fmt.Sprintf("no geometry fits in less than %d, so use a larger device", least)
	}
	return "use a larger device, or smaller areas with leasefs init --align 1M"
}
