package holders

import (
	"fmt"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"golang.org/x/sys/unix"
)

// ShowsHolder reports whether a descriptor's flags are those of a holder. The marks
// are flags that mean nothing here, and show in every copy of a descriptor: one
// for reading gets O_APPEND while it holds, and one for writing O_NOATIME while
// it does not. In .flock, where an open takes nothing, it gets that while it does.
func ShowsHolder(inode uint64, flags int) bool {
	if flags&unix.O_ACCMODE == unix.O_RDONLY {
		return flags&unix.O_APPEND != 0
	}
	return (flags&unix.O_NOATIME != 0) == tree.IsLockInode(inode)
}

// rootMark is on a descriptor for reading that holds for root, whose holders are
// signalled whoever they are. Only the file's owner can set it, so a user's
// share of the same lease does not pass for root's.
const rootMark = unix.O_NOATIME

func withMark(inode uint64, flags int, holding, root bool) int {
	switch reading := flags&unix.O_ACCMODE == unix.O_RDONLY; {
	case reading && holding && root:
		return flags | unix.O_APPEND | rootMark
	case reading && holding:
		return flags&^rootMark | unix.O_APPEND
	case reading:
		return flags &^ (unix.O_APPEND | rootMark)
	case holding != tree.IsLockInode(inode):
		return flags &^ unix.O_NOATIME
	}
	return flags | unix.O_NOATIME
}

// Descriptor is the one in a thread's flock or fcntl call. The zero value was not found.
type Descriptor struct {
	pid, tid, number int
	device, inode    uint64
}

// FindDescriptor looks for a file in the call that a thread is waiting in, which
// takes the right to trace it.
func FindDescriptor(pid, tid int, device, inode uint64) Descriptor {
	_, args, err := proc.Syscall(tid)
	d := Descriptor{pid, tid, int(args[0]), device, inode}
	// Mark looks the number up in the first thread's table, which may not be tid's.
	if err != nil || !d.is(proc.Identify(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/fd/%d", pid, d.number))) {
		return Descriptor{}
	}
	return d
}

func (d Descriptor) is(device, inode uint64) bool { return device == d.device && inode == d.inode }

// Mark makes the descriptor show whether it holds, so that holders can be told
// from readers and waiters. It reports whether that worked.
func (d Descriptor) Mark(holding, root bool) bool {
	if d == (Descriptor{}) {
		return false
	}
	pidfd, err := unix.PidfdOpen(d.pid, 0)
	if err != nil {
		return false
	}
	defer unix.Close(pidfd)
	fd, err := unix.PidfdGetfd(pidfd, d.number, 0)
	if err != nil {
		return false
	}
	defer unix.Close(fd)
	flags, err := unix.FcntlInt(uintptr(fd), unix.F_GETFL, 0)
	if err != nil || !d.is(proc.Identify(fd, "")) {
		return false
	}
	if marked := withMark(d.inode, flags, holding, root); marked != flags {
		_, err = unix.FcntlInt(uintptr(fd), unix.F_SETFL, marked)
	}
	if err != nil || d.tid == d.pid {
		return err == nil
	}
	f, err := proc.Descriptor(d.tid, d.number, nil)
	return err == nil && (f.Inode == d.inode || f.Inode == 0) && ShowsHolder(d.inode, f.Flags) == holding
}
