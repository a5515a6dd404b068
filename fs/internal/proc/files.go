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
	Inode uint64
	Flags int
}

// Files returns what a process has open on a device. It sends no request to a
// file system, so it works when that is frozen or dead.
func Files(pid int, device uint64) []File {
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
			if f, ok := FileOf(tid, fd, device); ok {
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

// FileOf describes one descriptor of a thread, if it is on the device.
func FileOf(tid, fd int, device uint64) (File, bool) {
	inode, ok := InodeOf(unix.AT_FDCWD, fmt.Sprintf("/proc/%d/fd/%d", tid, fd), device)
	if !ok {
		return File{}, false
	}
	info, err := readFile(tid, "fdinfo/"+strconv.Itoa(fd))
	return File{inode, int(first(numbers(info, "flags", 8)))}, err == nil
}

// InodeOf returns the inode at a path, or with none of dirfd, if it is on the
// device. The mount ID would not do: each bind mount and namespace has its own.
func InodeOf(dirfd int, path string, device uint64) (uint64, bool) {
	var st unix.Statx_t
	err := unix.Statx(dirfd, path, unix.AT_STATX_DONT_SYNC|unix.AT_EMPTY_PATH, unix.STATX_INO, &st)
	return st.Ino, err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) == device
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
