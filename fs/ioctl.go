package fs

import (
	"bytes"
	"encoding/json"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Unmount, Request and DetailsOf talk to the daemon through ioctls, since the kernel then
// vouches for the caller. The daemon may be of another release, so these numbers
// and the replies' fields must stay.
const (
	replySize = 4096

	// On the mount's root.
	ioctlUnmount    = 2<<30 | replySize<<16 | 'L'<<8 | 0xf0 // _IOR('L', 0xf0, char[4096])
	ioctlUnmountNow = ioctlUnmount + 1

	// On a resource.
	ioctlRequest    = ioctlUnmount + 2
	ioctlRequestNow = ioctlUnmount + 3

	// On a resource, a host or .status.
	ioctlDetails = ioctlUnmount + 4
)

type replies interface {
	unmountReply | requestReply | Details
}

// ask sends a command to the daemon that serves path, which is on m.
func ask[Reply replies](m *mountinfo.Info, path string, command uintptr, reply *Reply) error {
	return mounts.AsOwner(m, func() error {
		fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
		if err != nil {
			return err
		}
		defer unix.Close(fd)
		return askOpen(fd, command, reply)
	})
}

func askOpen[Reply replies](fd int, command uintptr, reply *Reply) error {
	var buf [replySize]byte
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), command, uintptr(unsafe.Pointer(&buf))); errno != 0 {
		return errno
	}
	return json.Unmarshal(bytes.TrimRight(buf[:], "\x00"), reply)
}

func (f *fileSystem) Ioctl(_ <-chan struct{}, in *fuse.IoctlIn, data []byte, _ *fuse.IoctlOut, out []byte) fuse.Status {
	var serve func(*fuse.IoctlIn, []byte) fuse.Status
	switch kind := f.nodes.get(in.NodeId).kind; {
	case kind == rootDir && (in.Cmd == ioctlUnmount || in.Cmd == ioctlUnmountNow):
		serve = f.serveUnmount
	case kind == resourceFile && (in.Cmd == ioctlRequest || in.Cmd == ioctlRequestNow):
		serve = f.serveRequest
	case kind == resourceFile && in.Cmd == ioctlCommand:
		return f.handles.get(in.Fh).setCommand(data)
	case (kind == resourceFile || kind == hostFile || kind == statusFile) && in.Cmd == ioctlDetails:
		return f.serveDetails(in, out)
	default:
		return fuse.Status(unix.ENOTTY)
	}
	if in.Uid != 0 && in.Uid != f.owner.Uid {
		return fuse.EPERM
	}
	return serve(in, out)
}

func answer[Reply replies](out []byte, reply Reply) fuse.Status {
	text, err := json.Marshal(reply)
	if err != nil || copy(out, text) < len(text) {
		return fuse.EIO
	}
	return fuse.OK
}
