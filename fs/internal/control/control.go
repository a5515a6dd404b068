// Package control carries requests from the leasefs command to the daemon. Package
// fs makes them, and package fuseops answers.
//
// They are ioctls, since the kernel then vouches for the caller. The daemon may be
// of another release, so the numbers and the replies' fields must stay.
package control

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"runtime"
	"strings"
	"unsafe"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Op is an ioctl's number.
type Op uint32

const (
	replySize = 4096
	// commandSize is that of the kernel's name for a process, with its NUL.
	commandSize = 16

	// On the mount's root.
	OpUnmount    Op = 2<<30 | replySize<<16 | 'L'<<8 | 0xf0 // _IOR('L', 0xf0, char[4096])
	OpUnmountNow    = OpUnmount + 1

	// On a resource.
	OpRequest       = OpUnmount + 2
	OpRequestNow    = OpUnmount + 3
	OpCommand    Op = 1<<30 | commandSize<<16 | 'L'<<8 | 0xf8 // _IOW('L', 0xf8, char[16])

	// On a resource, a host or .status.
	OpDetails = OpUnmount + 4
)

// Reply is what the daemon can answer.
type Reply interface {
	UnmountReply | RequestReply | Details | Result
}

// Encode puts a reply in the ioctl's buffer, and reports whether it fits.
func Encode[R Reply | Call](out []byte, reply R) bool {
	text, err := json.Marshal(reply)
	return err == nil && copy(out, text) == len(text)
}

// Ask sends a request to the daemon that serves path, which is on m.
func Ask[R Reply](m *mountinfo.Info, path string, op Op, reply *R) error {
	return asOwner(m, func() error {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return AskOpen(fd, op, reply)
	})
}

// AskOpen is Ask for a file that is open.
func AskOpen[R Reply](fd int, op Op, reply *R) error {
	var buf [replySize]byte
	if err := ioctl(fd, op, buf[:]); err != nil {
		return err
	}
	return json.Unmarshal(bytes.TrimRight(buf[:], "\x00"), reply)
}

func ioctl(fd int, op Op, buf []byte) error {
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), uintptr(op), uintptr(unsafe.Pointer(&buf[0]))); errno != 0 {
		return errno
	}
	return nil
}

// SetCommand names the command for which a descriptor is about to take the lease.
func SetCommand(fd int, command string) error {
	var buf [commandSize]byte
	copy(buf[:commandSize-1], command)
	return ioctl(fd, OpCommand, buf[:])
}

// DecodeCommand returns what SetCommand sent.
func DecodeCommand(in []byte) string { return unix.ByteSliceToString(in[:min(len(in), commandSize-1)]) }

// asOwner runs fn as the user who made a mount, if that is how root can get in.
func asOwner(m *mountinfo.Info, fn func() error) error {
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
