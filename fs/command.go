package fs

import (
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"golang.org/x/sys/unix"
)

const (
	// commandSize is that of the kernel's name for a process, with its NUL.
	commandSize = 16
	// ioctlCommand is on a resource.
	ioctlCommand = 1<<30 | commandSize<<16 | 'L'<<8 | 0xf8 // _IOW('L', 0xf8, char[16])
)

// SetCommand names the command for which a descriptor of a resource is about to take
// the lease. Its first 15 bytes are shown in place of the caller's own name.
func SetCommand(fd int, command string) error {
	var buf [commandSize]byte
	copy(buf[:commandSize-1], command)
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), ioctlCommand, uintptr(unsafe.Pointer(&buf))); errno != 0 {
		return errno
	}
	return nil
}

func (h *handle) setCommand(in []byte) fuse.Status {
	h.command.Store(new(unix.ByteSliceToString(in[:min(len(in), commandSize-1)])))
	return fuse.OK
}

// commandOf returns the name to show for a caller that takes the lease.
func (h *handle) commandOf(c caller.Process) string {
	if command := h.command.Load(); command != nil {
		return *command
	}
	return c.Command
}
