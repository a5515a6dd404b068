package job

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"

	"github.com/leasefs/leasefs/fs"
	"golang.org/x/sys/unix"
)

// openNote returns a descriptor through which holders can write the note, or -1 on a mount of an
// older release. It is in .flock, so that it holds nothing, and a job may open it again by /dev/fd.
func (r *resource) openNote() int {
	dir, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", r.dir))
	parts := strings.Split(dir, "/")
	if err != nil || len(parts) <= r.depth {
		return -1
	}
	twin := strings.Repeat("../", r.depth) + filepath.Join(".flock", filepath.Join(parts[len(parts)-r.depth:]...), r.name)
	fd, err := unix.Openat(r.dir, twin, unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err == nil && fs.SetWholeNotes(fd) != nil {
		unix.Close(fd)
		return -1
	}
	return fd
}

// withNote gives the command all that we have inherited, and the note's descriptor under a
// free number of one digit if there is one: dash can name no other.
func withNote(note int) *syscall.ProcAttr {
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}
	if note < 0 {
		return attr
	}
	const closed = ^uintptr(0)
	for fd := uintptr(3); fd < 9; fd++ { // scripts are fond of 9
		if flags, err := unix.FcntlInt(fd, unix.F_GETFD, 0); err == nil && flags&unix.FD_CLOEXEC == 0 {
			attr.Files = append(attr.Files, fd)
		} else {
			attr.Files = append(attr.Files, closed)
		}
	}
	for number, fd := range slices.Backward(attr.Files) {
		if fd == closed {
			syscall.CloseOnExec(note)
			attr.Files[number], note = uintptr(note), number
			break
		}
	}
	attr.Env = append(attr.Env, fmt.Sprintf("%s=%d", noteVariable, note))
	return attr
}
