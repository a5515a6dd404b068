package guard

import (
	"errors"
	"os"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// maxHolds is above the largest index. Pages that are never used cost nothing.
const maxHolds = 1 << 17

// Board is memory that the daemon shares with its guard. Posting a hold there
// costs no system call and cannot block, and the board outlives either process.
type Board struct {
	file   *os.File
	mapped []byte
	*layout

	mu   sync.Mutex // among the daemon's goroutines
	free []int
}

// layout is shared only between processes of one executable.
type layout struct {
	scope holders.Scope
	grace time.Duration // from SIGTERM to SIGKILL

	failAt atomic.Int64 // when the lease is lost, unless it is renewed
	killAt atomic.Int64 // 0 until someone begins to stop the holders
	used   atomic.Int64 // entries that have ever been
	holds  [maxHolds]entry
}

type entry struct {
	version atomic.Uint64 // odd while it is posted; its fields change only when even
	pending atomic.Bool
	hold    holders.Hold
}

// NewBoard returns a board with no holds, for a lease with this much time left.
func NewBoard(device uint64, brand uint32, left, grace time.Duration) (*Board, error) {
	self, err := proc.Read(os.Getpid())
	if err != nil {
		return nil, err
	}
	fd, err := unix.MemfdCreate("leasefs-holds", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	file := os.NewFile(uintptr(fd), "leasefs-holds")
	if err := file.Truncate(int64(unsafe.Sizeof(layout{}))); err != nil {
		file.Close()
		return nil, err
	}
	b, err := mapBoard(file)
	if err != nil {
		return nil, err
	}
	b.scope, b.grace = holders.Scope{Device: device, Brand: brand, Daemon: self.ID}, grace
	b.Renewed(Now() + left)
	return b, nil
}

func mapBoard(file *os.File) (*Board, error) {
	mapped, err := unix.Mmap(int(file.Fd()), 0, int(unsafe.Sizeof(layout{})), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		file.Close()
		return nil, err
	}
	return &Board{file: file, mapped: mapped, layout: (*layout)(unsafe.Pointer(&mapped[0]))}, nil
}

// Close unmaps the board. Nothing may use it afterwards.
func (b *Board) Close() error { return errors.Join(unix.Munmap(b.mapped), b.file.Close()) }

// Now is the clock of the board's deadlines. It counts suspension.
func Now() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts) // the engine has already relied on it
	return time.Duration(ts.Nano())
}

// Renewed moves the time at which the lease is lost.
func (b *Board) Renewed(failAt time.Duration) { b.failAt.Store(int64(failAt)) }

// Post adds a hold that is about to be granted, and returns its number. The
// caller must then check Stopping: either the stopper sees the hold, or the
// caller sees the stopper.
func (b *Board) Post(h holders.Hold) int {
	b.mu.Lock()
	defer b.mu.Unlock()
	var i int
	if last := len(b.free) - 1; last >= 0 {
		i, b.free = b.free[last], b.free[:last]
	} else {
		i = int(b.used.Add(1)) - 1
	}
	e := &b.holds[i]
	e.hold = h
	e.pending.Store(true)
	e.version.Add(1)
	return i
}

// Answered says that the taker has been told of hold i.
func (b *Board) Answered(i int) { b.holds[i].pending.Store(false) }

// Remove takes down hold i, whose descriptor is closed or unlocked.
func (b *Board) Remove(i int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holds[i].version.Add(1)
	b.free = append(b.free, i)
}

func (b *Board) posted() []holders.Hold {
	var holds []holders.Hold
	for i := range b.used.Load() {
		e := &b.holds[i]
		if version := e.version.Load(); version%2 == 1 {
			h := e.hold
			if h.Pending = e.pending.Load(); e.version.Load() == version {
				holds = append(holds, h)
			}
		}
	}
	return holds
}

// Stopping reports whether the daemon or the guard has begun to stop the
// holders. From then on no lease may be granted or released.
func (b *Board) Stopping() bool { return b.killAt.Load() != 0 }

// KillBy begins the stopping, or hastens its SIGKILL. It reports whether it was
// the one to begin, and so owes the holders their SIGTERM.
func (b *Board) KillBy(at time.Duration) (first bool) {
	at = min(at, time.Duration(b.failAt.Load())+b.grace)
	for {
		old := b.killAt.Load()
		if old != 0 && old <= int64(at) || b.killAt.CompareAndSwap(old, int64(at)) {
			return old == 0
		}
	}
}
