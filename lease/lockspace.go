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
	// Problem is why the lockspace can be browsed but not joined: it is ErrUnsupported.
	Problem error
}

// Lockspace is storage that begins with a lockspace. By itself it only reads.
type Lockspace struct {
	env      env.Env
	storage  rindex.Storage
	close    func() error
	options  Options
	info     Info
	settings ondisk.Settings
	space    *delta.Space
	index    *rindex.Index // nil if there is none
	names    names
	scratch  paxos.Scratch
	lanes    paxos.Lanes
	numHosts atomic.Int64 // of the last resource read, and so the guess for the next
}

// Open opens the file or block device at path, and writes nothing.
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
	if err != nil {
		file.Close()
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	ls.close = file.Close
	return ls, nil
}

// Info describes the lockspace as it was when opened.
func (ls *Lockspace) Info() Info { return ls.info }

// Close closes the storage. Its hosts should have left.
func (ls *Lockspace) Close() error { return ls.close() }

func open(e env.Env, dev blockio.Device, o Options) (*Lockspace, error) {
	o.SanlockWatchdogTimeout = cmp.Or(o.SanlockWatchdogTimeout, delta.DefaultFence)
	slot, g, err := readFirstSlot(dev, cmp.Or(o.IOTimeout, defaultIOTimeout))
	if err != nil {
		return nil, err
	}
	ls := &Lockspace{env: e, lanes: paxos.Lanes{Env: e}, options: o}
	ls.storage = rindex.Storage{Device: dev, Geometry: g, Lockspace: slot.Lockspace, Timeout: cmp.Or(o.IOTimeout, defaultIOTimeout)}
	ls.info = Info{Name: slot.Lockspace, Hosts: g.MaxHosts(), SectorSize: g.SectorSize, Align: g.Align}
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
	ls.space = delta.NewSpace(e, dev, g, slot.Lockspace, delta.Timeouts{IO: usual, Fence: o.SanlockWatchdogTimeout})
	return ls, ls.openIndex()
}

// ours reports whether leasefs formatted the lockspace.
func (ls *Lockspace) ours() bool { return ls.settings.Hosts != 0 }

// readFirstSlot returns a record that gives the lockspace's name and shape.
func readFirstSlot(dev blockio.Device, timeout time.Duration) (ondisk.Leader, ondisk.Geometry, error) {
	buf := make([]byte, 4*ondisk.MaxSector)
	if err := dev.Read(buf, 0, timeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return ondisk.Leader{}, ondisk.Geometry{}, err
	}
	if ondisk.Magic(buf) == 0 {
		return ondisk.Leader{}, ondisk.Geometry{}, fmt.Errorf("%w: it is blank, or its formatting was cut short", ErrNotLockspace)
	}
	// Damage to one slot must not shut out every other host.
	for at := 0; at < len(buf); at += ondisk.MinSector {
		slot := ondisk.DecodeLeader(buf[at:])
		g, err := slot.Geometry()
		if slot.Magic != ondisk.DeltaMagic || !slot.Intact() || err != nil {
			continue
		}
		if g.SectorSize < dev.SectorSize() {
			err = fmt.Errorf("%w: the lockspace has %d-byte sectors, and the storage has %d", ErrUnsupported, g.SectorSize, dev.SectorSize())
		}
		return slot, g, err
	}
	first := ondisk.DecodeLeader(buf)
	if first.Magic != ondisk.DeltaMagic {
		return first, ondisk.Geometry{}, fmt.Errorf("%w: it begins with %#08x, not %#x", ErrNotLockspace, first.Magic, ondisk.DeltaMagic)
	}
	return first, ondisk.Geometry{}, fmt.Errorf("the lockspace is %w", first.CheckSlot(first.Lockspace))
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
	sector, size := s.Geometry.NewSector(), areas*s.Geometry.Align
	err := s.Device.Read(sector, size-s.Geometry.Sectors(1), s.Timeout)
	if errors.Is(err, blockio.ErrPastEnd) {
		err = fmt.Errorf("%w: the storage is shorter than the %d bytes that its lockspace needs", ErrDamaged, size)
	}
	return sector, err
}

func (ls *Lockspace) openIndex() (err error) {
	if ls.index, err = rindex.Open(ls.storage); err != nil {
		return err
	}
	if ls.index == nil && !ls.ours() {
		ls.names.catalog = ownDevice{ls, rindex.Scan{Storage: ls.storage}}
		return nil
	}
	if _, err := ls.readLastSector(rindex.FirstArea); err != nil {
		return err
	}
	if ls.index == nil {
		return fmt.Errorf("%w: there is no resource index at offset %d", ErrDamaged, ls.info.Align)
	}
	ls.names.catalog = ownDevice{ls, ls.index}
	return nil
}

// checkUnchanged fails if the storage has been formatted since it was opened.
func (ls *Lockspace) checkUnchanged() error {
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
