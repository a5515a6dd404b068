package blockio

import (
	"errors"
	"fmt"
	"math"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

// Each call that is stuck pins a thread. A place that hangs is soon refused, so
// that it cannot use up the limit of those that work.
const (
	maxStuckAtOffset = 8
	maxStuck         = 4096
)

// File is a [Device] on a regular file or a block device.
type File struct {
	path       string
	file       *os.File
	sectorSize int
	isDevice   bool
	readOnly   bool
	share      uint64
	capacity   atomic.Int64 // as last measured
	staged     string       // the temporary name, until Publish
	buffers    bufferPool
	transfers  sync.Pool // that have finished in time

	// syscall performs a transfer; tests replace it with one that hangs.
	syscall func(*transfer) error

	mu    sync.Mutex
	stuck []*transfer
}

var _ Device = (*File)(nil)

type transfer struct {
	write  bool
	off    int64
	length int64
	buffer *buffer
	done   chan error
	timer  *time.Timer
}

// Read implements [Device].
func (f *File) Read(p []byte, off int64, timeout time.Duration) error {
	return f.View(off, len(p), timeout, func(sectors []byte) { copy(p, sectors) })
}

// View is Read without the copy. It lends the sectors to use whenever Read would fill p.
func (f *File) View(off int64, length int, timeout time.Duration, use func(sectors []byte)) error {
	if err := f.run(false, off, length, timeout, use); err != nil {
		return fmt.Errorf("read %d bytes at offset %d of %s: %w", length, off, f.path, err)
	}
	return nil
}

// Write implements [Device].
func (f *File) Write(p []byte, off int64, timeout time.Duration) error {
	if err := f.run(true, off, len(p), timeout, func(sectors []byte) { copy(sectors, p) }); err != nil {
		return fmt.Errorf("write %d bytes at offset %d of %s: %w", len(p), off, f.path, err)
	}
	return nil
}

// Pending implements [Device].
func (f *File) Pending(off, length int64) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	return slices.ContainsFunc(f.stuck, func(t *transfer) bool {
		return t.write && t.off-off < length && off < t.off+t.length
	})
}

// SectorSize implements [Device].
func (f *File) SectorSize() int { return f.sectorSize }

// Capacity implements [Device]. A block device can be extended while it is open.
func (f *File) Capacity() int64 {
	if f.isDevice {
		_ = f.withFD(f.measureCapacity) // after Close, the last size stands
	}
	return f.capacity.Load()
}

// Close closes the storage, and removes a file from [Stage] that was never
// published. It does not wait for calls that timed out.
func (f *File) Close() error {
	err := f.file.Close()
	if f.staged != "" {
		err = errors.Join(err, os.Remove(f.staged))
		f.staged = ""
	}
	return err
}

// run lends its buffer to use before a write, or after a read.
func (f *File) run(write bool, off int64, length int, timeout time.Duration, use func([]byte)) error {
	t, ok := f.transfers.Get().(*transfer)
	if !ok {
		t = &transfer{done: make(chan error, 1), timer: time.NewTimer(math.MaxInt64)}
	}
	t.write, t.off, t.length = write, off, int64(length)
	if err := f.admit(t); err != nil {
		return err
	}
	t.buffer = f.buffers.get(length)
	if write {
		use(t.buffer.bytes)
	}
	go func() { f.finish(t, f.syscall(t)) }()

	t.timer.Reset(timeout)
	var err error
	select {
	case err = <-t.done:
		t.timer.Stop()
	case <-t.timer.C:
		if f.abandon(t) {
			return fmt.Errorf("%w (%v)", ErrTimeout, timeout)
		}
		err = <-t.done
	}
	if !write && (err == nil || err == ErrPastEnd) {
		use(t.buffer.bytes)
	}
	f.buffers.put(t.buffer)
	t.buffer = nil
	f.transfers.Put(t)
	return err
}

func (f *File) admit(t *transfer) error {
	sector := int64(f.sectorSize)
	switch {
	case t.off < 0 || t.length == 0 || t.off%sector != 0 || t.length%sector != 0:
		return fmt.Errorf("not aligned to the storage's %d-byte sectors: %w", sector, unix.EINVAL)
	case t.write && f.readOnly:
		return fmt.Errorf("it is open for reading only: %w", unix.EROFS)
	case t.off > f.capacity.Load()-t.length && t.off > f.Capacity()-t.length:
		return ErrPastEnd
	case t.write && f.Pending(t.off, t.length):
		return ErrPending
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	here := 0
	for _, stuck := range f.stuck {
		if stuck.off == t.off {
			here++
		}
	}
	if here >= maxStuckAtOffset || len(f.stuck) >= maxStuck {
		return ErrPending
	}
	return nil
}

// abandon leaves t and its buffer to finish, unless t has just finished.
func (f *File) abandon(t *transfer) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if len(t.done) > 0 {
		return false
	}
	f.stuck = append(f.stuck, t)
	return true
}

func (f *File) finish(t *transfer, err error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	if i := slices.Index(f.stuck, t); i >= 0 {
		f.stuck = slices.Delete(f.stuck, i, i+1)
		f.buffers.put(t.buffer)
		return
	}
	t.done <- err
}

func (f *File) transfer(t *transfer) error {
	return f.withFD(func(fd int) error {
		call := unix.Pread
		if t.write {
			call = unix.Pwrite
		}
		// A short transfer is continued, which brings out its cause (ENOSPC).
		for p, off, asked := t.buffer.bytes, t.off, false; len(p) > 0; {
			n, err := call(fd, p, off)
			short := n == 0 || n%f.sectorSize != 0
			switch {
			case err == unix.EINTR:
				continue
			case err != nil:
				return err
			case short && !asked && reaches(fd, off+int64(n)+1):
				// A network file system ended the read at a size that it had cached.
				asked = true
				continue
			case short:
				clear(p[n:])
				return ErrPastEnd
			}
			p, off = p[n:], off+int64(n)
		}
		return nil
	})
}

// reaches asks the server, if there is one, whether the file has that many bytes.
func reaches(fd int, size int64) bool {
	var st unix.Statx_t
	return unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_FORCE_SYNC, unix.STATX_SIZE, &st) == nil && st.Size >= uint64(size)
}

// withFD keeps the descriptor's number from being reused while fn runs.
func (f *File) withFD(fn func(fd int) error) error {
	conn, err := f.file.SyscallConn()
	if err != nil {
		return err
	}
	if closed := conn.Control(func(fd uintptr) { err = fn(int(fd)) }); closed != nil {
		return closed
	}
	return err
}

// Share returns the device number of the network mount that the file is on, or 0.
// Only there can a direct write outlive its process.
func (f *File) Share() uint64 { return f.share }

// Drain returns once no direct write that this machine's killed processes made
// through the same [File.Share] can land on the file any more. It has no deadline.
func (f *File) Drain() error {
	if f.share == 0 {
		return nil
	}
	// These file systems make a cached read wait for all direct I/O on the file.
	return f.withFD(func(fd int) error {
		cached, err := os.Open(fmt.Sprint("/proc/self/fd/", fd))
		if err != nil {
			return err
		}
		defer cached.Close()
		_, err = cached.Read(make([]byte, 1))
		return err
	})
}
