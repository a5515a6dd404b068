package proc

import (
	"bytes"
	"errors"
	"fmt"
	"path"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"
)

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
	return 0, args, errAwake
}

var errAwake = errors.New("the thread is not waiting in a system call")

// awaitSyscall outlasts a busy machine that keeps the thread from going to sleep.
func awaitSyscall(tid int) (number int, args [6]uint64, err error) {
	number, args, err = Syscall(tid)
	for try := 0; err == errAwake && try < 40; try++ {
		number, args, err = Syscall(tid)
	}
	return number, args, err
}

// LocksForProcess reports whether a thread that waits in fcntl is known to ask for a
// lock of its process, and not of the open file description. FUSE does not tell.
func LocksForProcess(tid int) bool {
	const setLk64, setLkw64 = 13, 14 // of 32-bit programs
	_, args, err := awaitSyscall(tid)
	command := int32(args[1])
	return err == nil && (command == unix.F_SETLK || command == unix.F_SETLKW || command == setLk64 || command == setLkw64)
}

// Newer architectures have only openat.
const openOnAMD64, creatOnAMD64 = 2, 85

// OpenFlags returns the flags of the open call that a thread is waiting in.
func OpenFlags(tid int) (int, bool) {
	switch number, args, err := Syscall(tid); {
	case err != nil:
	case number == unix.SYS_OPENAT:
		return int(args[2]), true
	case number == openOnAMD64 && runtime.GOARCH == "amd64":
		return int(args[1]), true
	}
	return 0, false
}

// OpensByName reports whether a thread that waits in an open is known to have given a file's own name, and not
// one of the links in /proc to what a descriptor has open.
func OpensByName(tid int, name string) bool {
	dir, last := path.Split(openedPath(tid))
	_, err := strconv.Atoi(last)
	return last == path.Base(name) && (err != nil || dir != "" && !slices.Contains([]string{"fd", "."}, path.Base(dir)))
}

// openedPath returns "" if it cannot tell.
func openedPath(tid int) string {
	number, args, err := awaitSyscall(tid)
	address := args[1]
	if (number == openOnAMD64 || number == creatOnAMD64) && runtime.GOARCH == "amd64" {
		address = args[0]
	} else if err != nil || number != unix.SYS_OPENAT && number != unix.SYS_OPENAT2 {
		return ""
	}
	text := make([]byte, unix.PathMax)
	local := unix.Iovec{Base: &text[0]}
	local.SetLen(len(text))
	n, _ := unix.ProcessVMReadv(tid, []unix.Iovec{local}, []unix.RemoteIovec{{Base: uintptr(address), Len: len(text)}}, 0)
	return string(text[:max(0, bytes.IndexByte(text[:max(0, n)], 0))])
}
