package guard

import (
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"
	"unsafe"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/shared"
	"golang.org/x/sys/unix"
)

const (
	// maxHolds is above the largest index, so only sharers can reach it. Space is set aside as it is needed.
	maxHolds    = 1 << 17
	holdsAtOnce = 512

	// boardSuffix changes with layout, so that no release misreads another's file.
	boardSuffix = ".holds3"
)

// Board is a file that the daemon and its guard have mapped. Posting a hold
// there cannot block, and the board outlives both of them.
type Board struct {
	memory  shared.Memory
	path    string
	claim   *os.File // locked by the daemon for as long as it lives
	blocks  *holders.Blocks
	lineage *holders.Lineage
	*layout

	mu   sync.Mutex // among the daemon's goroutines
	free []int
}

type layout struct {
	device    uint64
	cause     atomic.Uint32 // set before killAt
	warned    atomic.Bool   // someone has sent the holders their SIGTERM
	daemon    proc.ID
	lockspace int // its number on the watchdog

	grace     atomic.Int64 // from SIGTERM to SIGKILL
	failAt    atomic.Int64 // when the lease is lost, unless it is renewed
	heardAt   atomic.Int64 // when the daemon last said so
	grantedAt atomic.Int64 // when a taker was last answered
	killAt    atomic.Int64 // 0 until someone begins to stop the holders
	used      atomic.Int64 // entries that have ever been
	holds     [maxHolds]entry
}

type entry struct {
	version  atomic.Uint64 // odd while it is posted; its fields change only when even
	pending  atomic.Bool
	closed   atomic.Bool
	handedOn atomic.Bool
	hold     holders.Hold
}

// Place says which lockspace a board is for, and where.
type Place struct {
	RunDir    string
	Key       string // the same for every mount of the lockspace, and fit for a file name
	Device    uint64
	Lockspace int
}

// NewBoard returns a board with no holds and no deadline.
func NewBoard(p Place) (*Board, error) {
	self, err := proc.Read(os.Getpid())
	if err != nil {
		return nil, err
	}
	// It gets its name once it is locked, or it would look like an orphan.
	claim, err := os.CreateTemp(p.RunDir, p.Key+"-*")
	if err != nil {
		return nil, err
	}
	defer os.Remove(claim.Name())
	var b *Board
	if err = errors.Join(unix.Flock(int(claim.Fd()), unix.LOCK_EX), claim.Truncate(int64(unsafe.Sizeof(layout{}))), reserve(claim, 0)); err == nil {
		b, err = openBoard(claim.Name())
	}
	if err != nil {
		return nil, errors.Join(err, claim.Close())
	}
	b.device, b.daemon, b.lockspace = p.Device, self.ID, p.Lockspace
	b.Renewed(math.MaxInt64/2, 0)
	b.claim, b.path = claim, claim.Name()+boardSuffix
	if err = b.openTables(); err == nil {
		err = os.Rename(claim.Name(), b.path)
	}
	if err != nil {
		return nil, errors.Join(err, b.Close())
	}
	return b, nil
}

// reserve makes room for the entries from i on: touching a page that a full
// file system cannot back would be fatal.
func reserve(file *os.File, i int) error {
	end := unsafe.Offsetof(layout{}.holds) + uintptr(min(i+holdsAtOnce, maxHolds))*unsafe.Sizeof(entry{})
	if err := unix.Fallocate(int(file.Fd()), 0, 0, int64(end)); err != nil && err != unix.EOPNOTSUPP {
		return fmt.Errorf("%s: %w", filepath.Dir(file.Name()), err)
	}
	return nil
}

func openBoard(path string) (*Board, error) {
	file, err := os.OpenFile(path, os.O_RDWR, 0)
	if err != nil {
		return nil, err
	}
	return mapBoard(file, path)
}

func mapBoard(file *os.File, path string) (*Board, error) {
	if info, err := file.Stat(); err != nil || info.Size() != int64(unsafe.Sizeof(layout{})) {
		return nil, errors.Join(fmt.Errorf("%s is not a list of holds", path), err, file.Close())
	}
	memory, err := shared.Map(file, unsafe.Sizeof(layout{}))
	if err != nil {
		return nil, err
	}
	return &Board{memory: memory, path: path, layout: (*layout)(memory.Start())}, nil
}

// Close removes a board whose holders are gone. Nothing may use it afterwards.
func (b *Board) Close() error {
	if b.lineage != nil {
		for _, h := range b.posted() {
			b.lineage.End(h.Tag)
		}
		b.lineage.Sweep()
	}
	err := os.Remove(b.path)
	if errors.Is(err, os.ErrNotExist) {
		err = nil // a guard and a new mount may both have seen to it
	}
	if b.claim != nil {
		err = errors.Join(err, b.claim.Close())
	}
	return errors.Join(err, b.unmap())
}

func (b *Board) unmap() (err error) {
	if b.blocks != nil {
		err = b.blocks.Close()
	}
	return errors.Join(err, b.memory.Close())
}

// openTables leaves them fit for use after an error: stopping must go ahead.
func (b *Board) openTables() error {
	var errBlocks, errLineage error
	b.blocks, errBlocks = holders.OpenBlocks(filepath.Dir(b.path))
	b.lineage, errLineage = holders.OpenLineage(filepath.Dir(b.path))
	return errors.Join(errBlocks, errLineage)
}

// Lineage is where the holds get their tags.
func (b *Board) Lineage() *holders.Lineage { return b.lineage }

// Blocked reports whether a lease's holder is being stopped for another.
func (b *Board) Blocked(inode uint64) bool {
	return b.blocks.Blocked(holders.File{Device: b.device, Inode: inode})
}

// Renewed sets when the lease is lost, and how long holders get after SIGTERM.
func (b *Board) Renewed(failAt, grace time.Duration) {
	b.grace.Store(int64(grace))
	b.failAt.Store(int64(failAt))
	b.heardAt.Store(int64(shared.Now()))
}

// Post adds a hold that is tagged and about to be granted, and returns its number. The
// caller must then check Stopping: either the stopper sees the hold, or the
// caller sees the stopper.
func (b *Board) Post(h holders.Hold) (_ int, err error) {
	defer func() {
		if err != nil {
			b.lineage.End(h.Tag)
		}
	}()
	b.mu.Lock()
	defer b.mu.Unlock()
	if len(b.free) == 0 {
		next := int(b.used.Load())
		if next == maxHolds {
			return 0, fmt.Errorf("a lockspace can have at most %d holds on one mount", maxHolds)
		}
		if next > 0 && next%holdsAtOnce == 0 {
			if err := reserve(b.claim, next); err != nil {
				return 0, err
			}
		}
		b.free = append(b.free, next)
		b.used.Add(1)
	}
	last := len(b.free) - 1
	i := b.free[last]
	b.free = b.free[:last]
	e := &b.holds[i]
	h.Number = i
	e.hold = h
	e.handedOn.Store(false)
	e.pending.Store(true)
	e.closed.Store(false)
	e.version.Add(1)
	return i, nil
}

// Answered says that the taker has been told of hold i.
func (b *Board) Answered(i int) {
	b.grantedAt.Store(int64(shared.Now()))
	b.holds[i].pending.Store(false)
}

// Linger says that hold i is closed, but stays: its job is being stopped.
func (b *Board) Linger(i int) { b.holds[i].closed.Store(true) }

// Remove takes down hold i, whose descriptor is closed or unlocked.
func (b *Board) Remove(i int) {
	if b.Stopping() {
		b.Answered(i)
		b.Linger(i) // its tag still leads to the orphans
	} else {
		b.Withdraw(i)
	}
}

// Withdraw takes down hold i, whose taker has been refused after all.
func (b *Board) Withdraw(i int) {
	b.lineage.End(b.holds[i].hold.Tag)
	b.mu.Lock()
	defer b.mu.Unlock()
	b.holds[i].version.Add(1)
	b.free = append(b.free, i)
}

func (b *Board) posted() []holders.Hold {
	var holds []holders.Hold
	for i := range b.used.Load() {
		if h, ok := b.holds[i].read(); ok {
			holds = append(holds, h)
		}
	}
	return holds
}

func (e *entry) read() (h holders.Hold, posted bool) {
	version := e.version.Load()
	if version%2 == 0 {
		return h, false
	}
	h = e.hold
	h.Pending, h.Closed, h.HandedOn = e.pending.Load(), e.closed.Load(), e.handedOn.Load()
	return h, e.version.Load() == version
}

func (b *Board) countOpen() int {
	return len(slices.DeleteFunc(b.posted(), func(h holders.Hold) bool { return h.Closed }))
}

// Stopping reports whether the daemon or the guard has begun to stop the
// holders. From then on no lease may be granted or released.
func (b *Board) Stopping() bool { return b.killAt.Load() != 0 }

// Begin begins the stopping, with the whole grace. It reports whether it was
// the first to, and so owes the holders their SIGTERM.
func (b *Board) Begin(cause holders.Cause) (first bool) {
	b.cause.CompareAndSwap(0, uint32(cause))
	return b.KillWithin(time.Duration(b.grace.Load()))
}

// KillWithin hastens a stopping under way.
func (b *Board) KillWithin(grace time.Duration) (first bool) {
	at := min(int64(shared.Now()+grace), b.failAt.Load()+b.grace.Load())
	for {
		old := b.killAt.Load()
		if old != 0 && old <= at || b.killAt.CompareAndSwap(old, at) {
			return old == 0
		}
	}
}

func (b *Board) untilKill() time.Duration { return time.Duration(b.killAt.Load()) - shared.Now() }
