package lease

import (
	"cmp"
	"errors"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
	"github.com/leasefs/leasefs/lease/internal/rindex"
)

// Options say how to open a lockspace. The zero value gives the defaults.
type Options struct {
	// ReadOnly opens the storage for reading only. It cannot be joined then.
	ReadOnly bool
	// IOTimeout is this host's T, 1 to 255 seconds. The default is the lockspace's.
	IOTimeout time.Duration
	// SanlockWatchdogTimeout is the W of hosts that publish none. It must be the
	// setting of the sanlock hosts in the lockspace. The default is 60 seconds.
	SanlockWatchdogTimeout time.Duration
}

func (o Options) check() error {
	return cmp.Or(
		checkSeconds("the I/O timeout", o.IOTimeout, time.Second, maxIOTimeout),
		checkSeconds("the sanlock watchdog timeout", o.SanlockWatchdogTimeout, minFenceTimeout, maxSanlockFence),
	)
}

// Info describes a lockspace.
type Info struct {
	Name string
	// UUID is empty if leasefs did not format the lockspace.
	UUID string
	// Hosts is the highest host ID.
	Hosts int
	// IOTimeout is this host's T.
	IOTimeout  time.Duration
	SectorSize int
	Align      int64
	// Path and Offset say where its area is. Path is empty if that is missing.
	Path   string
	Offset int64
	// Problem is why the lockspace can be browsed but not joined. With ErrDamaged
	// or ErrUnsupported its area is bad, or one of two; with ErrNotLockspace only
	// resources were found. Hosts is 0 if the area could not be opened at all.
	Problem error
}

// Lockspace is a lockspace and its resources. By itself it only reads.
type Lockspace struct {
	env      env.Env
	storage  rindex.Storage
	file     *files.File // the device, unless that is simulated or missing
	owner    *Storage    // nil unless it was discovered
	close    func() error
	options  Options
	info     Info
	settings ondisk.Settings
	space    *delta.Space
	index    *rindex.Index // nil if there is none
	badIndex error         // why one that is there cannot be used
	names    names
	scratch  paxos.Scratch
	lanes    paxos.Lanes
	numHosts atomic.Int64 // of the last resource read, and so the guess for the next
}

// Open opens the lockspace at the start of a file or block device, with the
// resources there, and writes nothing. [Discover] finds any others.
func Open(path string, o Options) (*Lockspace, error) {
	if err := o.check(); err != nil {
		return nil, err
	}
	mode := blockio.ReadWrite
	if o.ReadOnly {
		mode = blockio.ReadOnly
	}
	file, err := blockio.Open(path, mode)
	if err != nil {
		return nil, err
	}
	ls, err := open(env.Real{}, file, o)
	if err == nil {
		err = ls.adopt(file, path)
	}
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return ls, nil
}

// adopt makes the file the lockspace's, to watch and to close.
func (ls *Lockspace) adopt(file *blockio.File, path string) (err error) {
	ls.close = file.Close
	ls.file, err = files.Adopt(file, path)
	return err
}

// Info describes the lockspace. Only its Path and Problem ever change.
func (ls *Lockspace) Info() Info {
	info := ls.info
	if info.Problem = cmp.Or(ls.names.rivalry(), info.Problem); ls.file != nil {
		info.Path = ls.file.Path()
	}
	return info
}

// Close closes the storage. Its hosts should have left. A lockspace that was
// discovered is closed with its [Storage] instead.
func (ls *Lockspace) Close() error {
	if ls.close == nil {
		return nil
	}
	return ls.close()
}

// Check returns [ErrRemoved] if the lockspace's file has been removed or replaced.
// No lease is granted then. Those that are held exclude nobody who opens the path
// anew, so a long-lived host should call it now and then, and stop its work.
func (ls *Lockspace) Check() error { return ls.beginCheck()() }

// beginCheck is Check in two steps, so that a read can go on meanwhile.
func (ls *Lockspace) beginCheck() func() error {
	if ls.file == nil {
		return func() error { return nil }
	}
	answer := ls.file.BeginCheck(ls.info.IOTimeout)
	return func() error {
		err := answer()
		if errors.Is(err, ErrRemoved) {
			return fmt.Errorf("%w: %w", ErrNotJoined, err)
		}
		return err
	}
}

func open(e env.Env, dev blockio.Device, o Options) (*Lockspace, error) {
	ls, err := openAt(e, paxos.Disk{Device: dev}, o)
	if err == nil && !ls.ours() {
		ls.names.rescan = ls.scanOwnDevice
	}
	return ls, err
}

func openAt(e env.Env, at paxos.Disk, o Options) (*Lockspace, error) {
	dev := at.Device
	o.SanlockWatchdogTimeout = cmp.Or(o.SanlockWatchdogTimeout, delta.DefaultFence)
	slot, g, err := readFirstSlot(at, cmp.Or(o.IOTimeout, defaultIOTimeout))
	if err != nil {
		return nil, err
	}
	ls := &Lockspace{env: e, lanes: paxos.Lanes{Env: e}, options: o}
	ls.storage = rindex.Storage{Device: dev, Geometry: g, Lockspace: slot.Lockspace, Timeout: cmp.Or(o.IOTimeout, defaultIOTimeout)}
	ls.info = Info{Name: slot.Lockspace, Hosts: g.MaxHosts(), SectorSize: g.SectorSize, Align: g.Align, Offset: at.Offset}
	if err := slot.CheckSlot(slot.Lockspace); err != nil {
		ls.info.Problem = fmt.Errorf("lockspace %q is %w", slot.Lockspace, err)
	}
	if ls.settings, err = ls.readSettings(); err != nil {
		return nil, err
	}
	stored := slot.IOTimeout
	if ls.ours() {
		stored = ls.settings.IOTimeout
		ls.info.UUID, ls.info.Hosts = formatUUID(ls.settings.UUID), int(ls.settings.Hosts)
		ls.numHosts.Store(int64(ls.info.Hosts))
	}
	usual := min(cmp.Or(time.Duration(stored)*time.Second, defaultIOTimeout), maxIOTimeout)
	ls.info.IOTimeout = cmp.Or(o.IOTimeout, usual)
	ls.storage.Timeout = ls.info.IOTimeout
	ls.space = delta.NewSpace(e, dev, g, slot.Lockspace, delta.Timeouts{IO: usual, Fence: o.SanlockWatchdogTimeout}).At(at.Offset)
	return ls, ls.openIndex()
}

// ours reports whether leasefs formatted the lockspace.
func (ls *Lockspace) ours() bool { return ls.settings.Hosts != 0 }

// readFirstSlot returns a record that gives the lockspace's name and shape.
func readFirstSlot(at paxos.Disk, timeout time.Duration) (ondisk.Leader, ondisk.Geometry, error) {
	slot, g, err := rindex.Scanner{Device: at.Device, Timeout: timeout}.FirstSlot(at.Offset)
	switch {
	case err != nil, g.SectorSize >= at.Device.SectorSize():
	case g.SectorSize != 0:
		err = fmt.Errorf("%w: the lockspace has %d-byte sectors, and the storage has %d", ErrUnsupported, g.SectorSize, at.Device.SectorSize())
	case slot.Magic == 0:
		err = fmt.Errorf("%w: it is blank, or its formatting was cut short", ErrNotLockspace)
	case slot.Magic != ondisk.DeltaMagic:
		err = fmt.Errorf("%w: it begins with %#08x, not %#x", ErrNotLockspace, slot.Magic, ondisk.DeltaMagic)
	default:
		err = fmt.Errorf("the lockspace is %w", slot.CheckSlot(slot.Lockspace))
	}
	return slot, g, err
}

// readSettings returns zero settings if there are none.
func (ls *Lockspace) readSettings() (ondisk.Settings, error) {
	g := ls.storage.Geometry
	sector, err := ls.readLastSector(1)
	settings, _ := ondisk.DecodeSettings(sector, g)
	return settings, err
}

// readLastSector reads the sector that ends the given number of areas.
func (ls *Lockspace) readLastSector(areas int64) ([]byte, error) {
	s := ls.storage
	sector, size := s.Geometry.NewSector(), ls.info.Offset+areas*s.Geometry.Align
	err := s.Device.Read(sector, size-s.Geometry.Sectors(1), s.Timeout)
	if errors.Is(err, blockio.ErrPastEnd) {
		err = fmt.Errorf("%w: the storage is shorter than the %d bytes that its lockspace needs", ErrDamaged, size)
	}
	return sector, err
}

// openIndex opens the index in its usual place, after the lockspace.
func (ls *Lockspace) openIndex() (err error) {
	at := ls.info.Offset + ls.info.Align
	if ls.index, err = rindex.Open(ls.storage, at); !ls.ours() {
		if errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnsupported) {
			ls.badIndex = err // the leaders still tell what resources there are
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
	if _, err := ls.readLastSector(rindex.FirstArea); err != nil {
		return err
	}
	if ls.index == nil {
		return fmt.Errorf("%w: there is no resource index at offset %d", ErrDamaged, at)
	}
	return nil
}

// checkUnchanged fails if the storage is no longer the one that was opened, or
// cannot be joined now.
func (ls *Lockspace) checkUnchanged() error {
	if err := cmp.Or(ls.Check(), ls.names.rivalry()); err != nil {
		return err
	}
	if ls.file != nil && ls.file.Denied != nil {
		return ls.file.Denied
	}
	settings, err := ls.readSettings()
	if err == nil && settings.UUID != ls.settings.UUID {
		err = fmt.Errorf("%w: the storage was formatted again; its UUID is now %s, not %s",
			ErrNotLockspace, formatUUID(settings.UUID), formatUUID(ls.settings.UUID))
	}
	return err
}

func formatUUID(u [16]byte) string {
	return fmt.Sprintf("%x-%x-%x-%x-%x", u[:4], u[4:6], u[6:8], u[8:10], u[10:])
}
