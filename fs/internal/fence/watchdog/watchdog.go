// Package watchdog has the machine reset when holders would outlive their lease.
//
// Each lockspace has a deadline in memory that the daemon and the guards share.
// Any of them feeds the watchdog for as long as every deadline allows, so the
// death of one process resets nothing, and no process can vouch for too long.
package watchdog

import (
	"errors"
	"fmt"
	"math"
	"os"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"golang.org/x/sys/unix"
)

const (
	// Wdmd names sanlock's watchdog daemon, where otherwise a path names a device.
	Wdmd = "wdmd"
	// MaxLockspaces is how many one watchdog can serve.
	MaxLockspaces = 256

	feedInterval = 200 * time.Millisecond
)

var (
	// ErrUnfit is returned by Open for a watchdog that cannot keep the promise.
	ErrUnfit = errors.New("it cannot be relied on")
	// ErrInUse is returned by Open while another process has the device.
	ErrInUse = errors.New("another process is using it")
)

// Needs are the least timeouts among the lockspaces to serve.
type Needs struct {
	IO, Fence time.Duration
}

// Watchdog is an armed watchdog.
type Watchdog struct {
	file       *os.File // the device, or the connection to wdmd
	memory     shared.Memory
	markerFile *os.File // a guard keeps its copy open without knowing
	*table

	fence      time.Duration // the least that it was set up for
	wdmdPeriod time.Duration // wdmd's fire timeout and test interval together
}

type table struct {
	wdmd   bool
	lead   time.Duration // from the last moment we vouch for until the reset, at most
	idle   time.Duration // how far ahead to vouch when no lockspace needs protection
	marker [unix.PathMax]byte
	// deadAt is when other hosts may take a lockspace's leases; 0 if it has no holders to fear.
	deadAt [MaxLockspaces]atomic.Int64
}

// Open arms the watchdog that spec names. It must then be fed, and in the end disarmed.
func Open(spec, runDir string, needs Needs) (*Watchdog, error) {
	fd, err := unix.MemfdCreate("leasefs-watchdog", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "leasefs-watchdog")
	if err := file.Truncate(int64(unsafe.Sizeof(table{}))); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	w, err := Inherit(nil, file)
	if err != nil {
		return nil, err
	}
	w.fence = needs.Fence
	if w.wdmd = spec == Wdmd; w.wdmd {
		err = w.connect(needs)
	} else {
		err = w.openDevice(spec, runDir, needs)
	}
	if err != nil {
		w.markerFile.Close()
		return nil, errors.Join(fmt.Errorf("watchdog %s: %w", spec, err), w.memory.Close())
	}
	return w, nil
}

// Fits returns ErrUnfit unless the watchdog can also serve a lockspace that was not known to Open.
func (w *Watchdog) Fits(needs Needs) error {
	if needs.Fence < w.fence || 4*needs.IO+needs.Fence < w.wdmdPeriod {
		return fmt.Errorf("the watchdog was set up for longer timeouts than %gs for I/O and %gs for fencing, so %w", needs.IO.Seconds(), needs.Fence.Seconds(), ErrUnfit)
	} else if w.wdmdPeriod != 0 {
		return needs.fitWdmd()
	}
	return nil
}

// Files returns what another process needs for Inherit.
func (w *Watchdog) Files() []*os.File { return []*os.File{w.file, w.memory.File, w.markerFile} }

// Inherit shares the watchdog of the process that passed on its Files.
func Inherit(file, memory *os.File) (*Watchdog, error) {
	m, err := shared.Map(memory, unsafe.Sizeof(table{}))
	if err != nil {
		return nil, err
	}
	return &Watchdog{file: file, memory: m, table: (*table)(m.Start())}, nil
}

// Protect has the machine reset by deadAt, unless that is moved or cleared.
func (w *Watchdog) Protect(lockspace int, deadAt time.Duration) {
	w.deadAt[lockspace].Store(int64(deadAt))
}

// Clear says that the lockspace has no holder left.
func (w *Watchdog) Clear(lockspace int) { w.Protect(lockspace, 0) }

// Idle reports whether every lockspace is clear.
func (w *Watchdog) Idle() bool { return w.earliest() == math.MaxInt64 }

func (w *Watchdog) earliest() time.Duration {
	earliest := int64(math.MaxInt64)
	for i := range w.deadAt {
		if at := w.deadAt[i].Load(); at != 0 {
			earliest = min(earliest, at)
		}
	}
	return time.Duration(earliest)
}

// Feed vouches for the machine, as far as the deadlines allow.
func (w *Watchdog) Feed() error {
	earliest := w.earliest() // only once, since a lockspace may join at any moment
	switch until := earliest - w.lead; {
	case w.wdmd && earliest == math.MaxInt64:
		return w.vouch(shared.Now() + w.idle)
	case w.wdmd:
		return w.vouch(until)
	case shared.Now() < until:
		return w.keepAlive()
	}
	return nil
}

// KeepFed feeds until stop is called, and passes on the outcome of each feeding.
func (w *Watchdog) KeepFed(outcome func(error)) (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			outcome(w.Feed())
			select {
			case stopped <- struct{}{}:
				return
			case <-time.After(feedInterval):
			}
		}
	}()
	return func() { <-stopped }
}

// Disarm lets the machine run on once every process has closed the watchdog,
// and closes it in this one. Nothing may feed it any more.
func (w *Watchdog) Disarm() error {
	disarm := w.disarmDevice
	if w.wdmd {
		disarm = w.signOff
	}
	defer w.markerFile.Close()
	return errors.Join(disarm(), w.file.Close(), w.memory.Close())
}
