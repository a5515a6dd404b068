package proc

import (
	"errors"
	"os"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"
)

// Kept is the descriptors that a process had of one file at some moment.
type Kept struct {
	pid, tid int
	files    []File
}

// Keep notes those of a thread. It overlooks any that have the file under another name, and
// leaves out those with O_PATH, whose close ends no lock.
func Keep(pid, tid int, name string, device, inode uint64) *Kept {
	name = LastPart(name)
	files, _ := Descriptors(tid, func(n string) bool { return n == name || n == "" })
	return &Kept{pid, tid, slices.DeleteFunc(files, func(f File) bool {
		if f.Inode != inode && f.Inode != 0 || f.Flags&unix.O_PATH != 0 {
			return true
		}
		d, i := Identify(unix.AT_FDCWD, f.link)
		return d != device || i != inode
	})}
}

// OnlyInCall forgets all but the one in the call that the thread is waiting in, and its copies.
func (k *Kept) OnlyInCall() {
	_, args, err := awaitSyscall(k.tid)
	k.files = slices.DeleteFunc(k.files, func(f File) bool { return err != nil || !isCopy(k.tid, f.number, int(int32(args[0]))) })
}

// SharedWith reports whether a thread is known to use the same table of descriptors.
func (k *Kept) SharedWith(tid int) bool {
	pid, err := PIDOf(tid)
	return err == nil && pid == k.pid && (tid == k.tid || sameTable(tid, k.tid))
}

// AnyClosed reports whether the process is sure to have closed one since, or to have exited.
func (k *Kept) AnyClosed() (sure bool) {
	if len(k.files) > 0 && !slices.ContainsFunc(k.files, func(f File) bool { has, _ := f.isOpenIn(k.tid); return !has }) {
		return false
	} else if exited(k.pid) {
		return true
	}
	// A thread that has exited shows no descriptors, so only a live one is a witness.
	tids := Threads(k.pid)
	for _, tid := range tids {
		lacked := k.lackedBy(tid)
		if status, err := ReadStatus(tid); err != nil || !status.HasMemory() {
			continue
		}
		// It is asked twice, since in exec a live thread takes over the dead first one's ID.
		if !lacked || !k.lackedBy(tid) {
			return false
		}
		sure = true
	}
	return sure
}

func (k *Kept) lackedBy(tid int) bool {
	return slices.ContainsFunc(k.files, func(f File) bool { has, known := f.isOpenIn(tid); return known && !has })
}

// isOpenIn reports whether a thread has the same file under the same number.
func (f File) isOpenIn(tid int) (has, known bool) {
	info, err := readFile(tid, "fdinfo/"+strconv.Itoa(f.number))
	if err != nil {
		return false, errors.Is(err, os.ErrNotExist)
	}
	return int(first(numbers(info, "mnt_id", 10))) == f.mount && first(numbers(info, "ino", 10)) == f.Inode, true
}

// exited reports whether all of a process's threads have.
func exited(pid int) bool {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err != nil {
		return err == unix.ESRCH
	}
	defer unix.Close(pidfd)
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return err == nil && n > 0
}
