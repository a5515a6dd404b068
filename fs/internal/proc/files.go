package proc

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

// File is an open descriptor.
type File struct {
	Device, Inode uint64
	Flags         int
}

// Files returns what a process has open that could be leases. It sends no request to a
// file system, so it works when that is frozen or dead.
func Files(pid int) []File {
	var files []File
	var scanned []int
	// Threads may have tables of their own, and the first may have exited.
	tids, _ := listNumbers(fmt.Sprintf("/proc/%d/task", pid))
	for _, tid := range tids {
		if len(scanned) > 0 && sameTable(scanned[len(scanned)-1], tid) {
			continue
		}
		fds, _ := listNumbers(fmt.Sprintf("/proc/%d/fd", tid))
		for _, fd := range fds {
			if f, ok := FileOf(tid, fd); ok {
				files = append(files, f)
			}
		}
		if len(fds) > 0 {
			scanned = append(scanned, tid)
		}
	}
	return files
}

func sameTable(a, b int) bool {
	const kcmpFiles = 2
	order, _, errno := unix.Syscall6(unix.SYS_KCMP, uintptr(a), uintptr(b), kcmpFiles, 0, 0, 0)
	return errno == 0 && order == 0
}

// FileOf describes one descriptor of a thread, if it could be a lease's.
func FileOf(tid, fd int) (File, bool) {
	f, ok := IdentifyFD(tid, fd)
	if !ok {
		return File{}, false
	}
	info, err := readFile(tid, "fdinfo/"+strconv.Itoa(fd))
	f.Flags = int(first(numbers(info, "flags", 8)))
	return f, err == nil
}

// IdentifyFD is FileOf without the flags, which cost more than the rest.
func IdentifyFD(tid, fd int) (File, bool) {
	return Identify(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/fd/%d", tid, fd))
}

// Identify returns the file at a path, or with none dirfd, if it could be on a
// FUSE mount. The mount ID would not do: each bind mount and namespace has its own.
func Identify(dirfd int, path string) (File, bool) {
	var st unix.Statx_t
	err := unix.Statx(dirfd, path, unix.AT_STATX_DONT_SYNC|unix.AT_EMPTY_PATH, unix.STATX_TYPE|unix.STATX_INO, &st)
	return File{Device: unix.Mkdev(st.Dev_major, st.Dev_minor), Inode: st.Ino}, err == nil && st.Dev_major == 0 && st.Mode&unix.S_IFMT == unix.S_IFREG
}

// Traceable returns why this process may not look at a thread's descriptors.
func Traceable(tid int) error {
	_, err := unix.Readlink(fmt.Sprintf("/proc/%d/exe", tid), make([]byte, 1))
	return err
}

// Syscall returns the number and arguments of the call that a thread is waiting
// in. It needs the right to trace the thread.
func Syscall(tid int) (number int, args [6]uint64, err error) {
	for try := range 50 {
		text, err := readFile(tid, "syscall")
		if err != nil {
			return 0, args, err
		}
		if fields := strings.Fields(text); len(fields) > len(args) {
			for i := range args {
				args[i], _ = strconv.ParseUint(fields[i+1], 0, 64)
			}
			number, err = strconv.Atoi(fields[0])
			return number, args, err
		}
		// It has sent its request, but is not asleep yet.
		time.Sleep(time.Duration(try) * 20 * time.Microsecond)
	}
	return 0, args, errors.New("the thread is not waiting in a system call")
}

// OpenFlags returns the flags of the open call that a thread is waiting in.
func OpenFlags(tid int) (int, bool) {
	const openOnAMD64 = 2 // newer architectures have only openat
	switch number, args, err := Syscall(tid); {
	case err != nil:
	case number == unix.SYS_OPENAT:
		return int(args[2]), true
	case number == openOnAMD64 && runtime.GOARCH == "amd64":
		return int(args[1]), true
	}
	return 0, false
}

// LockLimit returns a process's hard RLIMIT_LOCKS, or 0.
func LockLimit(pid int) uint64 {
	var limit unix.Rlimit
	if err := unix.Prlimit(pid, unix.RLIMIT_LOCKS, nil, &limit); err != unix.EPERM {
		return limit.Max
	}
	text, _ := readFile(pid, "limits")
	_, rest, _ := strings.Cut(text, "Max file locks")
	if fields := strings.Fields(rest); len(fields) > 1 {
		limit.Max, _ = strconv.ParseUint(fields[1], 10, 64)
	}
	return limit.Max
}
