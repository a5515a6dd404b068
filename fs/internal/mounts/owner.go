package mounts

import (
	"fmt"
	"os"
	"runtime"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// AsOwner runs fn as the user who made a mount, if that is how root can get in.
func AsOwner(m *mountinfo.Info, fn func() error) error {
	var uid, gid uintptr
	_, ids, _ := strings.Cut(m.VFSOptions, "user_id=")
	if _, err := fmt.Sscanf(ids, "%d,group_id=%d", &uid, &gid); err != nil || uid == 0 || os.Geteuid() != 0 {
		return fn()
	}
	result := make(chan error)
	go func() {
		// Raw calls change only this thread, which ends with the goroutine.
		runtime.LockOSThread()
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
		if errno == 0 {
			_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid)
		}
		if errno != 0 {
			result <- errno
			return
		}
		result <- fn()
	}()
	return <-result
}
