package sim

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// IO is one call on a device.
type IO struct {
	Write  bool
	Offset int64
	Bytes  []byte // for a read, only the length means anything
}

// Fate is what happens to one call.
type Fate struct {
	Delay time.Duration // before it takes effect; beyond the timeout, a write lands late
	Tear  time.Duration // more time between one part of its sectors and the rest
	Lag   time.Duration // more time from its effect to its return
	Err   error
	Lands bool // a write takes effect despite Err
	// Partly keeps some of its sectors from landing at all, if it has several.
	Partly bool
	// Latest, if set, cuts Delay short. It returns a true time, and is asked again then.
	Latest func() time.Duration
	// Twice makes a write land at once as well, as when only its answer is lost and it is sent again.
	Twice bool
	// Dropped, if set, is asked when a write is due, and keeps it from landing.
	Dropped func() bool
	// Held, if set, is given what lets a write go on, to call once at any time.
	Held func(release func())
}

// Device is one host's path to a disk. It implements blockio.Device.
type Device struct {
	// Fate, if set, is asked about each call. It may wait, or crash the host.
	Fate func(IO) Fate
	// Name is for whoever reads a trace.
	Name string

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
	w, fate := d.disk.world, d.fate(IO{false, off, p})
	if fate.Delay+fate.Tear+fate.Lag > timeout {
		d.host.Sleep(timeout)
		return blockio.ErrTimeout
	}
	took := fate.Delay
	if w.Coarse && fate.Tear+fate.Lag == 0 {
		if w.park(w.now + took + w.latency()); fate.Err == nil {
			d.disk.read(p, off)
		}
		return fate.Err
	} else if fate.Err == nil {
		took = d.transfer(p, off, fate, d.disk.read)
	}
	w.park(w.now + took + w.latency())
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
	w, fate, done := d.disk.world, d.fate(*io), make(chan struct{})
	land := func(sector []byte, at int64) { d.disk.write(d, sector, at) }
	if d.host.writing++; fate.Twice {
		d.transfer(slices.Clone(p), off, Fate{}, land)
	}
	finish := func() {
		d.host.writing--
		d.pending = slices.DeleteFunc(d.pending, func(o *IO) bool { return o == io })
		close(done)
	}
	proceed := func() {
		var took time.Duration
		if fate.Delay = 0; (fate.Err == nil || fate.Lands) && (fate.Dropped == nil || !fate.Dropped()) {
			if w.Coarse && fate.Tear+fate.Lag == 0 && !fate.Twice && len(p) == d.disk.sectorSize {
				land(io.Bytes, off)
				finish()
				return
			}
			took = d.transfer(io.Bytes, off, fate, land)
		}
		w.After(took+w.latency(), finish)
	}
	switch {
	case fate.Held != nil:
		fate.Held(func() { w.After(w.latency(), proceed) })
	case w.Coarse:
		d.whenDue(w.now+fate.Delay+w.latency(), fate.Latest, proceed)
	default:
		d.whenDue(w.now+fate.Delay, fate.Latest, proceed)
	}
	if d.host.Wait(timeout, done); !env.Closed(done) {
		d.pending = append(d.pending, io)
		return blockio.ErrTimeout
	}
	return fate.Err
}

func (d *Device) whenDue(due time.Duration, latest func() time.Duration, fn func()) {
	w, at := d.disk.world, due
	if latest != nil {
		at = min(at, latest())
	}
	if at <= w.now {
		fn()
	} else {
		w.After(at-w.now, func() { d.whenDue(due, latest, fn) })
	}
}

func (d *Device) fate(io IO) Fate {
	if d.disk.world.ended {
		panic(worldEnded{})
	}
	if d.Fate == nil {
		return Fate{}
	}
	return d.Fate(io)
}

func (w *World) latency() time.Duration { return 20*time.Microsecond + w.UpTo(100*time.Microsecond) }

// transfer moves the sectors of p in two bursts, from a random one onwards and
// round, with time for other hosts in between. It returns how long that takes.
func (d *Device) transfer(p []byte, off int64, fate Fate, move func(sector []byte, at int64)) time.Duration {
	w, size := d.disk.world, d.disk.sectorSize
	count := len(p) / size
	first, pause := w.Rand.IntN(count), w.Rand.IntN(count)
	end := count
	if fate.Partly {
		end = max(1, pause)
	}
	burst := func(from, to int) func() {
		return func() {
			for i := from; i < to; i++ {
				at := (first + i) % count * size
				move(p[at:at+size], off+int64(at))
			}
		}
	}
	took := fate.Delay + w.latency()
	if pause > 0 {
		w.After(took, burst(0, pause))
		took += fate.Tear + w.latency()
	}
	w.After(took, burst(pause, end))
	return took + fate.Lag
}
