package sim

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
)

// Disk is a block device that hosts share. Only single sectors are atomic.
type Disk struct {
	world      *World
	machine    *Host // runs the writes, which outlive their hosts
	sectorSize int
	capacity   int64
	sectors    map[int64][]byte // by offset; absent means zeros
}

// NewDisk returns a blank disk.
func (w *World) NewDisk(sectorSize int, capacity int64) *Disk {
	return &Disk{w, w.NewHost(), sectorSize, capacity, map[int64][]byte{}}
}

// Sector returns the stored sector at off, which a test may read or damage.
func (d *Disk) Sector(off int64) []byte {
	if d.sectors[off] == nil {
		d.sectors[off] = make([]byte, d.sectorSize)
	}
	return d.sectors[off]
}

// IO is one call on a device.
type IO struct {
	Write  bool
	Offset int64
	Bytes  []byte // for a read, only the length means anything
}

// Fate is what happens to one call.
type Fate struct {
	Delay time.Duration // before it takes effect; beyond the timeout, a write lands late
	Err   error
	Lands bool // a write takes effect despite Err
}

// Device is one host's path to a disk. It implements blockio.Device.
type Device struct {
	// Fate, if set, is asked about each call. It may wait, or crash the host.
	Fate func(IO) Fate

	disk    *Disk
	host    *Host
	pending []*IO
}

var _ blockio.Device = (*Device)(nil)

// Attach returns a path from h to the disk.
func (d *Disk) Attach(h *Host) *Device { return &Device{disk: d, host: h} }

func (d *Device) SectorSize() int { return d.disk.sectorSize }
func (d *Device) Capacity() int64 { return d.disk.capacity }

func (d *Device) Pending(off, length int64) bool {
	return slices.ContainsFunc(d.pending, func(io *IO) bool {
		return io.Offset-off < length && off < io.Offset+int64(len(io.Bytes))
	})
}

func (d *Device) Read(p []byte, off int64, timeout time.Duration) error {
	if off+int64(len(p)) > d.disk.capacity {
		return blockio.ErrPastEnd
	}
	fate := d.fate(IO{false, off, p})
	if d.host.Sleep(min(fate.Delay, timeout)); fate.Delay > timeout {
		return blockio.ErrTimeout
	}
	if fate.Err == nil {
		d.disk.piecewise(p, off, func(sector []byte, at int64) {
			clear(sector[copy(sector, d.disk.sectors[at]):])
		})
	}
	return fate.Err
}

func (d *Device) Write(p []byte, off int64, timeout time.Duration) error {
	switch {
	case off+int64(len(p)) > d.disk.capacity:
		return blockio.ErrPastEnd
	case d.Pending(off, int64(len(p))):
		return blockio.ErrPending
	}
	io := &IO{true, off, slices.Clone(p)}
	fate := d.fate(*io)
	done := d.disk.machine.Go(func() {
		d.disk.machine.Sleep(fate.Delay)
		if fate.Err == nil || fate.Lands {
			d.disk.piecewise(io.Bytes, off, func(sector []byte, at int64) { d.disk.sectors[at] = sector })
		}
		d.pending = slices.DeleteFunc(d.pending, func(o *IO) bool { return o == io })
	})
	if d.host.Wait(timeout, done); !closed(done) {
		d.pending = append(d.pending, io)
		return blockio.ErrTimeout
	}
	return fate.Err
}

func (d *Device) fate(io IO) Fate {
	if d.Fate == nil {
		return Fate{}
	}
	return d.Fate(io)
}

// piecewise visits the sectors of p in two bursts, from a random one onwards and
// round, with time for other hosts in between.
func (d *Disk) piecewise(p []byte, off int64, visit func(sector []byte, at int64)) {
	random := d.world.Rand
	count := len(p) / d.sectorSize
	first, pause := random.IntN(count), random.IntN(count)
	for i := range count {
		if i == pause {
			d.machine.Sleep(time.Duration(50+random.IntN(300)) * time.Microsecond)
		}
		at := (first + i) % count * d.sectorSize
		visit(p[at:at+d.sectorSize], off+int64(at))
	}
	d.machine.Sleep(time.Duration(1+random.IntN(50)) * time.Microsecond)
}
