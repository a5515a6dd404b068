package sanlock

import (
	"cmp"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Open opens the lockspace at the start of a device, with the resources there.
func Open(e env.Env, dev blockio.Device, o format.Options) (*Lockspace, error) {
	ls, err := OpenAt(e, quorum.Disk{Device: dev}, o)
	if err == nil && !ls.ours() {
		ls.names.rescan = ls.scanOwnDevice
	}
	return ls, err
}

// OpenAt leaves it to the caller to find the resources that no index lists.
func OpenAt(e env.Env, at quorum.Disk, o format.Options) (*Lockspace, error) {
	dev := at.Device
	o.SanlockWatchdogTimeout = cmp.Or(o.SanlockWatchdogTimeout, delta.DefaultFence)
	slot, g, err := readFirstSlot(at, cmp.Or(o.IOTimeout, DefaultIOTimeout))
	if err != nil {
		return nil, err
	}
	ls := &Lockspace{env: e, lanes: quorum.Lanes{Env: e}, options: o}
	ls.storage = rindex.Storage{Device: dev, Geometry: g, Lockspace: slot.Lockspace, Timeout: cmp.Or(o.IOTimeout, DefaultIOTimeout)}
	ls.info = format.Info{Name: slot.Lockspace, Hosts: g.MaxHosts(), SectorSize: g.SectorSize, Align: g.Align, Offset: at.Offset}
	if err := slot.CheckSlot(slot.Lockspace); err != nil {
		ls.info.Problem = fmt.Errorf("lockspace %q is %w", slot.Lockspace, err)
	}
	hosts, err := ls.hostsArea().Open(e, slot, o.SanlockWatchdogTimeout)
	if err != nil {
		return nil, ls.explainShort(err, 1)
	}
	if ls.settings, ls.space = hosts.Settings, hosts.Space; ls.ours() {
		ls.info.UUID, ls.info.Hosts = FormatUUID(ls.settings.UUID), int(ls.settings.Hosts)
		ls.numHosts.Store(int64(ls.info.Hosts))
	}
	ls.info.IOTimeout = cmp.Or(o.IOTimeout, hosts.Usual.IO)
	ls.storage.Timeout = ls.info.IOTimeout
	return ls, ls.openIndex()
}

// readFirstSlot returns a record that gives the lockspace's name and shape.
func readFirstSlot(at quorum.Disk, timeout time.Duration) (ondisk.Leader, ondisk.Geometry, error) {
	slot, g, err := rindex.Scanner{Device: at.Device, Timeout: timeout}.FirstSlot(at.Offset)
	switch {
	case err != nil, g.SectorSize >= at.Device.SectorSize():
	case g.SectorSize != 0:
		err = fmt.Errorf("%w: the lockspace has %d-byte sectors, and the storage has %d; attach it with %[2]d-byte sectors, or format it again with --sector-size %[3]d",
			errs.ErrUnsupported, g.SectorSize, at.Device.SectorSize())
	case slot.Magic == 0:
		err = fmt.Errorf("%w: it is blank, or its formatting was cut short", errs.ErrNotLockspace)
	case slot.Magic != ondisk.DeltaMagic:
		err = fmt.Errorf("%w: it begins with %#08x, not %#x", errs.ErrNotLockspace, slot.Magic, ondisk.DeltaMagic)
	default:
		err = fmt.Errorf("the lockspace is %w", slot.CheckSlot(slot.Lockspace))
	}
	return slot, g, err
}

func (ls *Lockspace) hostsArea() slots.Area {
	s := ls.storage
	return slots.Area{Device: s.Device, Offset: ls.info.Offset, Geometry: s.Geometry, Name: s.Lockspace, Timeout: s.Timeout}
}

// explainShort takes the error of a read at the end of so many areas.
func (ls *Lockspace) explainShort(err error, areas int64) error {
	if errors.Is(err, blockio.ErrPastEnd) {
		return fmt.Errorf("%w: the storage is shorter than the %d bytes that its lockspace needs", errs.ErrDamaged, ls.info.Offset+areas*ls.info.Align)
	}
	return err
}

// openIndex opens the index in its usual place, after the lockspace.
func (ls *Lockspace) openIndex() (err error) {
	at := ls.info.Offset + ls.info.Align
	if ls.index, err = rindex.Open(ls.storage, at); !ls.ours() {
		if errs.IsFlaw(err) {
			ls.BadIndex = err // the leaders still tell what resources there are
			return nil
		}
		if ls.index == nil {
			return err
		}
		ls.index.Guest = true
	}
	if err != nil {
		return err
	}
	g := ls.storage.Geometry
	if err := ls.storage.Device.Read(g.NewSector(), ls.info.Offset+rindex.FirstArea*g.Align-g.Sectors(1), ls.storage.Timeout); err != nil {
		return ls.explainShort(err, rindex.FirstArea)
	}
	if ls.index == nil {
		return fmt.Errorf("%w: there is no resource index at offset %d", errs.ErrDamaged, at)
	}
	return nil
}
