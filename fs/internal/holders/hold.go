// Package holders finds and stops the processes that hold leases: everyone who
// has a holding descriptor, and their descendants.
//
// It works from /proc alone, and never touches the mount or the storage.
package holders

import (
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Hold says how to recognize the open file description that holds a lease.
type Hold struct {
	Inode uint64
	// Access is its O_ACCMODE. Marked says that its flags show that it holds.
	Access int
	Marked bool
	// UID took the lease, in the first of the Takers. The second, if any, opened
	// the file for it. They limit whom a hold can get killed.
	UID    uint32
	Takers [2]proc.ID
	// Pending says that the taker has not been answered yet, so it may have no
	// descriptor to show.
	Pending bool
	// Closed says that only the descendants of its holders can be left.
	Closed bool
	// Brand, if not 0, is that of a tracker which is stopping this hold alone.
	Brand uint32
}

// identity leaves out what changes while a hold lasts.
func (h Hold) identity() Hold {
	h.Pending, h.Closed, h.Brand = false, false, 0
	return h
}

// Stoppable returns why this process could not find and signal another.
func Stoppable(pid, tid int) error {
	if err := proc.Traceable(tid); err != nil {
		return err
	}
	return unix.Kill(pid, 0)
}
