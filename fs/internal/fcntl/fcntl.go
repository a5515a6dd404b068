// Package fcntl gives locks of fcntl their rules of ownership and release, on top of
// leases that a [Taker] takes.
//
// Calls (calls.go) lock ranges (ranges.go) for an owner (owners.go). A process's locks end
// with a close (closes.go) of any descriptor of their file, which is not any file
// that has had the name (identity.go, edition.go).
//
// Where it cannot tell, a lock stays.
package fcntl

import (
	"context"
	"errors"
	"sync"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// These are answers to a caller, and not trouble to be logged.
var (
	ErrDeadlock  = errors.New("another sharer waits to upgrade")
	ErrWouldWait = errors.New("another call waits for the lease on this descriptor")
)

// Taker has a resource's lease for one holder, or none.
type Taker interface {
	// Lock takes the lease or changes its mode. An upgrade never waits, and keeps the shared lease.
	Lock(ctx context.Context, t caller.Thread, shared, wait bool) (receipt func(), err error)
	Unlock(context.Context, caller.Thread) error
	Holds() bool
	// Waits reports whether it holds nothing, and a call waits for a holder.
	Waits() bool
	// ShowWaiter counts a process among the resource's waiters.
	ShowWaiter(*proc.Process) (end func(), err error)
	// ForProcess returns another, whose holders are its caller and what that starts. Close is for that, and does not block.
	ForProcess() Taker
	Close()
}

// Table has a lockspace's open files and their locks' owners.
type Table struct {
	device     uint64
	connection context.Context

	mu      sync.Mutex
	byName  map[string][]*owner // by path; one that has ended stays until its calls return
	open    map[uint64][]*File  // by inode
	opens   uint64              // so far
	changed chan struct{}       // if set, closed when a File's Taker may have come free
}

// NewTable takes the mount's device number, and a context that ends with its connection.
func NewTable(connection context.Context, device uint64) *Table {
	return &Table{device: device, connection: connection, byName: map[string][]*owner{}, open: map[uint64][]*File{}}
}

// Opening is an open that has succeeded.
type Opening struct {
	Name  string // its path in the lockspace
	Inode uint64
	Flags int
	By    caller.Thread
	// Took says that the open has taken the lease.
	Took bool
	// Removals counts those of its name before it. A program takes two that differ for different files.
	Removals uint64
	// Edition is nil outside .flock.
	Edition *Edition
}

// File is an open file description.
type File struct {
	table    *Table
	name     string
	inode    uint64
	taker    Taker
	identity identity

	// These say who besides an owner has the taker, and are guarded by the table's lock.
	byOpen bool // its lease came with the open, and flock has not been called since
	flocks int  // calls in progress
}

// Open notes a new description.
func (t *Table) Open(o Opening, taker Taker) *File {
	f := &File{table: t, name: o.Name, inode: o.Inode, taker: taker, byOpen: o.Took}
	f.identity = t.identify(f, o)
	t.mu.Lock()
	t.open[f.inode] = append(t.open[f.inode], f)
	t.mu.Unlock()
	t.addCloser(f, o.By)
	return f
}
