package sanlock

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// formatTimeout limits each I/O of formatting, which moves whole areas.
const formatTimeout = 60 * time.Second

// Format makes a lockspace on a device, once reserve has found room for it.
func Format(ctx context.Context, e env.Env, dev blockio.Device, reserve func(off, size int64) error, name string, o format.FormatOptions) error {
	g, settings, err := resolve(e, dev, o)
	if err != nil {
		return err
	}
	size := rindex.FirstArea * g.Align
	if o.Force {
		err = AwaitSilence(ctx, e, dev, o)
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

func resolve(e env.Env, dev blockio.Device, o format.FormatOptions) (ondisk.Geometry, ondisk.Settings, error) {
	sectorSize := cmp.Or(o.SectorSize, format.PhysicalSectorSize(dev))
	if o.SectorSize == 0 && o.Align > ondisk.MiB {
		sectorSize = ondisk.MaxSector // the only size that goes with it
	}
	g, err := ondisk.NewGeometry(sectorSize, o.Align)
	hosts := cmp.Or(o.Hosts, format.DefaultHosts)
	switch least := (rindex.FirstArea + 1) * g.Align; {
	case err != nil:
	case o.Resources != 0 || o.FenceTimeout != 0 && o.FenceTimeout != delta.DefaultFence:
		err = fmt.Errorf("%w: sanlock's format records no number of resources, no fence timeout and no ttl", errs.ErrInvalid)
	case g.SectorSize < dev.SectorSize():
		err = fmt.Errorf("%w: sector size %d is below the storage's %d", errs.ErrInvalid, g.SectorSize, dev.SectorSize())
	case hosts < 1 || hosts > g.MaxHosts():
		err = fmt.Errorf("%w: %d hosts; geometry %v allows 1 to %d", errs.ErrInvalid, hosts, g, g.MaxHosts())
	case dev.Capacity() < least:
		err = fmt.Errorf("%w: the device has %d bytes; with geometry %v one resource needs %d; %s", errs.ErrUnsupported, dev.Capacity(), g, least, howToFit(dev))
	}
	timeout := cmp.Or(o.IOTimeout, DefaultIOTimeout)
	return g, ondisk.Settings{UUID: format.Version4(slots.NewNonce(e)), Hosts: uint32(hosts), IOTimeout: uint16(timeout / time.Second)}, err
}

func howToFit(dev blockio.Device) string {
	const least = (rindex.FirstArea + 1) * ondisk.MiB
	if dev.Capacity() < least {
		return fmt.Sprintf("no geometry fits in less than %d, so use a larger device", least)
	}
	return "use a larger device, or smaller areas with leasefs init --align 1M"
}

// readStart reads the first size bytes, or zeros where the storage has none.
func readStart(dev blockio.Device, size int64) ([]byte, error) {
	return rindex.ReadPadded(dev, 0, min(size, dev.Capacity()), formatTimeout)
}

// checkBlank looks at all that formatting writes, and at the start of each area
// that a resource could get.
func checkBlank(dev blockio.Device, g ondisk.Geometry) error {
	buf, err := readStart(dev, rindex.FirstArea*g.Align)
	if err != nil {
		return err
	}
	if l := ondisk.DecodeLeader(buf); l.Magic == ondisk.DeltaMagic {
		return fmt.Errorf("%w: it holds lockspace %q", errs.ErrRefused, l.Lockspace)
	}
	for at, next := int64(0), int64(len(buf)); ; at, next = next, next+g.Align {
		if i := slices.IndexFunc(buf, func(b byte) bool { return b != 0 }); i >= 0 {
			return fmt.Errorf("%w: it has data at byte %d, and must be all zeros", errs.ErrRefused, at+int64(i))
		}
		if err != nil || next >= int64(rindex.FirstArea+g.MaxResources())*g.Align {
			return nil
		}
		buf = buf[:ondisk.MaxSector]
		if err = dev.Read(buf, next, formatTimeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
			return err
		}
	}
}

// AwaitSilence returns once every host with a slot on the storage has left or
// is dead. It trusts no geometry, since what it overwrites may be damaged.
func AwaitSilence(ctx context.Context, e env.Env, dev blockio.Device, o format.FormatOptions) error {
	first, err := readBusySlots(dev)
	if err != nil || len(first) == 0 {
		return err
	}
	var slowest delta.Timeouts
	for _, slot := range first {
		if err := slot.CheckSlot(slot.Lockspace); errors.Is(err, errs.ErrUnsupported) {
			return fmt.Errorf("%w: host %q has not left, and its silence proves nothing: its slot is %v", errs.ErrRefused, slot.Name, err)
		}
		if t := slots.TimeoutsOf(slot, delta.Timeouts{IO: DefaultIOTimeout, Fence: delta.DefaultFence}); t.Dead() > slowest.Dead() {
			slowest = t
		}
	}
	var watch delta.Watch
	watch.Change(delta.Record{Joined: true, Timeouts: slowest}, delta.Never, e.Now())
	if o.Progress != nil {
		o.Progress(fmt.Sprintf("host %q has not left; watching for a sign of life for %v", first[0].Name, slowest.Dead()))
	}
	for last := false; !last; {
		if err := env.Sleep(ctx, e, 500*time.Millisecond); err != nil {
			return err
		}
		last = watch.Judge(e.Now()).Liveness == delta.Dead // as of before the read
		now, err := readBusySlots(dev)
		if err != nil || len(now) == 0 {
			return err
		}
		for _, slot := range now {
			if !slices.Contains(first, slot) {
				return fmt.Errorf("%w: host %d (%q) is using lockspace %q", errs.ErrRefused, slot.Owner.Host, slot.Name, slot.Lockspace)
			}
		}
	}
	if o.Forget {
		return nil
	}
	return checkEnded(e, dev, first)
}

// checkEnded refuses while a dead host's write could land in the new lockspace.
func checkEnded(e env.Env, dev blockio.Device, dead []ondisk.Slot) error {
	here := slots.OriginOf(e, files.Shares(dev))
	for _, slot := range dead {
		if (slots.Host{Slot: slot}).CheckEnded(e, here) != nil {
			return fmt.Errorf("%w: host %d (%q) is silent but may still deliver a write; if its machine has been switched off or restarted, add --forget",
				errs.ErrRefused, slot.Owner.Host, slot.Name)
		}
	}
	return files.Drain(formatTimeout, dev)
}

func readBusySlots(dev blockio.Device) ([]ondisk.Slot, error) {
	const largestLockspace = 8 * ondisk.MiB
	buf, err := readStart(dev, largestLockspace)
	var slots []ondisk.Slot
	for sector := range slices.Chunk(buf, ondisk.MinSector) {
		if ondisk.Magic(sector) != ondisk.DeltaMagic {
			continue
		}
		if slot := ondisk.DecodeSlot(sector); slot.Held() {
			slots = append(slots, slot)
		}
	}
	return slots, err
}
