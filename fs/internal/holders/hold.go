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
	// Access is its O_ACCMODE, and Marked says that Mark has tagged it.
	Access int
	Marked bool
	// UID and Taker took the lease. They limit whom a hold can get killed.
	UID   uint32
	Taker proc.ID
	// Pending says that the taker has not been answered yet, so it may have no
	// descriptor to show.
	Pending bool
}

// markFlag means nothing on a read-only descriptor, and shows in every copy.
const markFlag = unix.O_APPEND

// Mark sets or clears the mark on the descriptor in a thread's flock call, so
// that a holder can be told from readers and waiters. It reports whether that
// worked, which takes the right to trace the process.
func Mark(pid, tid int, device, inode uint64, on bool) bool {
	_, args, err := proc.Syscall(tid)
	if err != nil {
		return false
	}
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pidfd)
	// The number is looked up in the first thread's table, which may not be tid's.
	theirs := int(args[0])
	if f, ok := proc.FileOf(pid, theirs, device); !ok || f.Inode != inode {
		return false
	}
	fd, err := unix.PidfdGetfd(pidfd, theirs, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if got, ok := proc.InodeOf(fd, "", device); err != nil || !ok || got != inode {
		return false
	}
	if flags &^= markFlag; on {
		flags |= markFlag
	}
	if _, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, flags); err != nil || tid == pid {
		return err == nil
	}
	f, ok := proc.FileOf(tid, theirs, device)
	return ok && f.Inode == inode && f.Flags&markFlag == flags&markFlag
}

func (h Hold) matches(f proc.File, needMark bool) bool {
	return f.Inode == h.Inode && f.Flags&unix.O_ACCMODE == h.Access && (!needMark || f.Flags&markFlag != 0)
}
