// Package blockio reads and writes shared storage with no cache in between.
//
// Every read comes from the storage, every write is durable when it returns,
// and every call has a deadline. It never falls back to cached I/O.
//
// A deadline does not cancel anything: a write that timed out may still land.
// Until it returns, its sectors are reserved and refuse further writes.
package blockio

import (
	"errors"
	"time"
)

// Device is storage addressed in sectors. Offsets and lengths are multiples of
// SectorSize. Its methods are safe for concurrent use, and keep no reference to
// p once they return.
type Device interface {
	// Read fills p. A read of several sectors is not a snapshot. With ErrPastEnd
	// from a file, p has what there is and then zeros.
	Read(p []byte, off int64, timeout time.Duration) error
	// Write stores p. After an error, each sector may be old or new.
	Write(p []byte, off int64, timeout time.Duration) error
	// Pending reports whether a write that timed out may still land in the range.
	Pending(off, length int64) bool
	// SectorSize is the smallest transfer: 512 or 4096 bytes.
	SectorSize() int
	// Capacity is the offset at which writes must end now. A file grows, so its
	// capacity is math.MaxInt64.
	Capacity() int64
}

var (
	// ErrTimeout is returned when a call outlasts its deadline.
	ErrTimeout = errors.New("the storage did not answer in time")
	// ErrPending is returned, with nothing started, when an earlier call that
	// timed out is in the way.
	ErrPending = errors.New("earlier I/O timed out and has not returned yet")
	// ErrPastEnd is returned when a range reaches beyond the end of the storage.
	ErrPastEnd = errors.New("past the end of the storage")
	// ErrNoDirectIO is returned on opening storage that only offers cached I/O.
	ErrNoDirectIO = errors.New("the storage refuses O_DIRECT, and cached I/O would hide other hosts' writes")
	// ErrNotStorage is returned on opening anything but a file or a block device.
	ErrNotStorage = errors.New("not a regular file or a block device")
)
