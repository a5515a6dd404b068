package holders

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Blocks is the table of leases that must not be released yet, for all of a user's
// mounts. A job may hold several, and the signal for one can close the descriptors
// of all while its children live on.
//
// A block is a byte lock in a common file, so it cannot outlast those who set it.
type Blocks struct {
	ours, all *os.File // a descriptor does not show its own locks

	mu    sync.Mutex
	users map[File]int
}

// OpenBlocks opens the table. After an error the result is still fit for use: it
// sets no blocks, and takes every lease for blocked.
func OpenBlocks(runDir string) (*Blocks, error) {
	path := filepath.Join(runDir, "blocks")
	ours, errOurs := os.OpenFile(path, os.O_RDWR|os.O_CREATE, 0o600)
	all, errAll := os.Open(path)
	return &Blocks{ours: ours, all: all, users: map[File]int{}}, errors.Join(errOurs, errAll)
}

// File keeps our blocks in place after this process has died, for as long as
// another has it open.
func (b *Blocks) File() *os.File { return b.ours }

// Close closes the table.
func (b *Blocks) Close() error { return errors.Join(b.ours.Close(), b.all.Close()) }

// lockOn gives each file its own byte: FUSE device numbers have 20 bits, and our inode
// numbers fewer than 40.
func lockOn(f File, kind int16) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: int64(unix.Minor(f.Device))<<40 | int64(f.Inode%(1<<40)), Len: 1}
}

// Blocked reports whether a file's lease must not be given up yet.
func (b *Blocks) Blocked(f File) bool {
	lock := lockOn(f, unix.F_WRLCK)
	return unix.FcntlFlock(b.all.Fd(), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}

// count adds a user to a block, or takes one away. It ignores errors: stopping must
// go ahead regardless.
func (b *Blocks) count(f File, change int) {
	b.mu.Lock()
	defer b.mu.Unlock()
	kind := int16(unix.F_RDLCK)
	if b.users[f] += change; b.users[f] == 0 {
		delete(b.users, f)
		kind = unix.F_UNLCK
	}
	_ = unix.FcntlFlock(b.ours.Fd(), unix.F_OFD_SETLK, lockOn(f, kind))
}
