package store

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

var (
	errNotFound = errors.New("it has not been found")
	errUnread   = errors.New("it has not been read yet")
	// ErrOut is the problem of a disk that the settings have dropped.
	ErrOut = errors.New("it was taken out of the lockspace, and is yet to be replaced")
)

// Disk is the disk with one ID, through whichever file it was last found. It is a blockio.Device.
type Disk struct {
	ID  uint64
	set *Set

	blocks []atomic.Pointer[lastBlock] // by slot
	heads  headShare

	mu    sync.Mutex
	path  string
	files []blockio.Device // the last is in use; the others may still have writes in flight
	// The outcomes of the latest read of its label and heartbeats, and of the latest write.
	headErr, writeErr error
	// flaw is damage that was last seen in flawed.
	flaw   error
	flawed layout.Area
	// seen and readAt are by slot: the highest stamp on this disk, and when a good read last began.
	seen   []layout.Stamp
	readAt []time.Duration
	head   head // as last read
}

// File returns nil if the disk has not been found.
func (d *Disk) File() blockio.Device {
	d.mu.Lock()
	defer d.mu.Unlock()
	if len(d.files) == 0 {
		return nil
	}
	return d.files[len(d.files)-1]
}

func (d *Disk) Read(p []byte, off int64, timeout time.Duration) error {
	return d.view(off, int64(len(p)), timeout, func(sectors []byte) { copy(p, sectors) })
}

// view asks a disk that hangs only for its head, since each call that is stuck takes a thread.
func (d *Disk) view(off, length int64, timeout time.Duration, use func([]byte)) error {
	file := d.File()
	if file == nil {
		return d.Problem()
	} else if d.hangs() {
		if err := d.ReadHead(); err != nil {
			return err
		}
	}
	err := view(file, off, length, timeout, use)
	if errors.Is(err, blockio.ErrPastEnd) {
		return cmp.Or(d.ReadHead(), err)
	} else if errors.Is(err, blockio.ErrTimeout) {
		d.mu.Lock()
		defer d.mu.Unlock()
		d.headErr = cmp.Or(d.headErr, err)
	}
	return err
}

func (d *Disk) hangs() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return errors.Is(d.headErr, blockio.ErrTimeout) || errors.Is(d.headErr, blockio.ErrPending)
}

// Write goes only to a disk whose label was right at the last look.
func (d *Disk) Write(p []byte, off int64, timeout time.Duration) error {
	d.mu.Lock()
	err := d.headErr
	d.mu.Unlock()
	if err != nil {
		return err
	}
	if err = blockio.ErrPending; !d.Pending(off, int64(len(p))) {
		err = d.File().Write(p, off, timeout)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.writeErr = err
	return err
}

func (d *Disk) Pending(off, length int64) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return slices.ContainsFunc(d.files, func(f blockio.Device) bool { return f.Pending(off, length) })
}

func (d *Disk) SectorSize() int { return d.set.SectorSize }
func (d *Disk) Capacity() int64 { return d.set.Size() }

// Get reads one record.
func (d *Disk) Get(r layout.Sectored, offset int64) error {
	sector := make([]byte, d.set.SectorSize)
	if err := d.Read(sector, offset, d.set.Timeout); err != nil {
		return err
	}
	return layout.Decode(r, layout.Address{Disk: d.ID, Offset: offset}, sector)
}

// Gate lets writes through to a device for as long as they are allowed.
type Gate interface {
	Gate(blockio.Device) blockio.Device
}

// Put writes one record.
func (d *Disk) Put(g Gate, r layout.Sectored, offset int64) error {
	return d.PutBytes(g, layout.Encode(r, layout.Address{Disk: d.ID, Offset: offset}, d.set.SectorSize), offset)
}

// PutBytes first gives a disk that was in trouble another look.
func (d *Disk) PutBytes(g Gate, sectors []byte, offset int64) error {
	if !d.answers() {
		if err := d.ReadHead(); err != nil {
			return err
		}
	}
	return g.Gate(d).Write(sectors, offset, d.set.Timeout)
}

func (d *Disk) answers() bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.headErr == nil
}

// Path returns where it was last seen, or else where it is looked for.
func (d *Disk) Path() string {
	if file, ok := d.File().(*files.File); ok {
		return file.Path()
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.path
}

// Problem returns what was wrong with it at its last use.
func (d *Disk) Problem() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	return cmp.Or(d.headErr, d.writeErr, d.flaw)
}

// Ruin returns why what was written to it has gone for good, or no longer reaches other hosts.
func (d *Disk) Ruin() error {
	d.mu.Lock()
	defer d.mu.Unlock()
	if err := d.headErr; errs.IsFlaw(err) || errors.Is(err, errs.ErrNotLockspace) || errors.Is(err, errs.ErrWentBack) || errors.Is(err, files.ErrRemoved) {
		return err
	}
	return nil
}

// scanned takes the outcome of a read of an area's blocks.
func (d *Disk) scanned(a layout.Area, flaw error) {
	d.mu.Lock()
	defer d.mu.Unlock()
	if flaw != nil || d.flawed == a {
		d.flaw, d.flawed = flaw, a
	}
}
