package sanlock

import (
	"cmp"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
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
	if err := CheckOptions(o); err != nil {
		return nil, err
	}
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
	hosts, err := ls.hostsArea().Open(e, slot, o.SanlockWatchdogTimeout, ls.storage.Timeout)
	if err != nil {
		return nil, ls.explainShort(err, 1)
	}
	if ls.settings, ls.space = hosts.Settings, hosts.Space; ls.ours() {
		ls.info.UUID, ls.info.Hosts = format.UUID(ls.settings.UUID), int(ls.settings.Hosts)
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

// Surround tells a lockspace what storage it is part of. Only the first call counts.
func (ls *Lockspace) Surround(around Surroundings, given map[string]grant.Resource) {
	if ls.around == nil {
		ls.around, ls.names.rescan = around, around.Rescan
		ls.Give(given)
	}
}

// Give sets the resources that the caller has placed, by name, before any use.
func (ls *Lockspace) Give(given map[string]grant.Resource) { ls.names.given = given }

// StandIn returns a lockspace whose area cannot be had. guess sizes a first read.
func StandIn(info format.Info, guess ondisk.Geometry, o format.Options) *Lockspace {
	ls := &Lockspace{env: env.Real{}, lanes: quorum.Lanes{Env: env.Real{}}, options: o, info: info}
	ls.storage.Geometry = guess
	ls.space = slots.Missing(ls.env, ls.storage.Geometry, fmt.Errorf("lockspace %q cannot be read", info.Name))
	return ls
}

// StandInFor returns why the area cannot be had, or nil if it has been opened.
func (ls *Lockspace) StandInFor() error {
	if ls.storage.Device != nil {
		return nil
	}
	return ls.info.Problem
}

// Is reports whether a scan has found this very lockspace. A host must not go over
// to one that was formatted under it, so only a reader minds the UUID.
func (ls *Lockspace) Is(a rindex.Area) bool {
	same := a.UUID == ls.settings.UUID || !ls.options.ReadOnly
	return same && a.Kind == rindex.LockspaceArea && a.Lockspace == ls.info.Name && a.Geometry == ls.storage.Geometry
}

// OpenDistantIndex opens an index that does not follow its lockspace, unless it has one.
func (ls *Lockspace) OpenDistantIndex(at quorum.Disk) (err error) {
	if ls.index != nil {
		return nil
	}
	storage := ls.storage
	storage.Device = at.Device
	if ls.index, err = rindex.Open(storage, at.Offset); ls.index != nil {
		ls.index.Guest, ls.BadIndex = true, nil
	} else if errs.IsFlaw(err) {
		ls.BadIndex, err = err, nil
	}
	return err
}
