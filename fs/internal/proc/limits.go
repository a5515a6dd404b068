package proc

import (
	"os"
	"runtime"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"
)

// Limit returns a process's resource limit, or zeros.
func Limit(pid, resource int) (limit unix.Rlimit) {
	if unix.Prlimit(pid, resource, nil, &limit) != unix.EPERM {
		return limit
	}
	text, _ := readFile(pid, "limits")
	const nameWidth = 26
	if lines := strings.Split(text, "\n"); len(lines) > resource+1 && len(lines[resource+1]) > nameWidth {
		if fields := strings.Fields(lines[resource+1][nameWidth:]); len(fields) > 1 {
			limit.Cur, limit.Max = parseLimit(fields[0]), parseLimit(fields[1])
		}
	}
	return limit
}

func parseLimit(text string) uint64 {
	if n, err := strconv.ParseUint(text, 10, 64); err == nil {
		return n
	}
	return unix.RLIM_INFINITY
}

// SwapLimit sets a process's resource limit, and returns the one that it had.
func SwapLimit(pid, resource int, limit unix.Rlimit) (old unix.Rlimit, err error) {
	if err = unix.Prlimit(pid, resource, &limit, &old); err != unix.EPERM || os.Getuid() != 0 {
		return old, err
	}
	// Root in a container lacks CAP_SYS_RESOURCE, but a thread with the same real IDs needs none.
	status, err := ReadStatus(pid)
	if err != nil {
		return old, err
	}
	gid := uint64(os.Getgid())
	runtime.LockOSThread()
	defer runtime.UnlockOSThread()
	setRealIDs(status.Real())
	defer setRealIDs(0, gid)
	err = unix.Prlimit(pid, resource, &limit, &old)
	return old, err
}

// setRealIDs changes only this thread. A failure shows in the call that follows.
func setRealIDs(uid, gid uint64) {
	const same = uintptr(^uint32(0))
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESGID, uintptr(gid), same, same)
	_, _, _ = unix.RawSyscall(unix.SYS_SETRESUID, uintptr(uid), same, same)
}
