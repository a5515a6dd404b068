package fs

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"unsafe"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/guard"
	"github.com/leasefs/leasefs/fs/internal/shared"
	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Unmount talks to the daemon through ioctls on the mount's root, since the
// kernel then vouches for the caller. The daemon may be of another release, so
// these numbers and the reply's fields must stay.
const (
	replySize       = 4096
	ioctlUnmount    = 2<<30 | replySize<<16 | 'L'<<8 | 0xf0 // _IOR('L', 0xf0, char[4096])
	ioctlUnmountNow = ioctlUnmount + 1

	maxNamedHolds = 8 // as many as are sure to fit
)

type unmountReply struct {
	PID   int      `json:"pid"`
	Holds []string `json:"holds,omitempty"`
	Error string   `json:"error,omitempty"`
}

// ErrBusy is returned by Unmount while leases are held.
var ErrBusy = errors.New("leases are held")

// Unmount asks the process that serves a mount to leave and unmount, and returns
// that process's ID once it has, or 0 if it was dead. With force it stops any
// holders first. It needs root or the mounting user.
func Unmount(mountpoint string, force bool) (pid int, err error) {
	path, err := resolve(mountpoint)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", lease.ErrInvalid, err)
	}
	m, err := fuseconn.Find(path)
	if err != nil {
		return 0, err
	}
	if m == nil || m.FSType != fuseconn.Type {
		return 0, fmt.Errorf("%w: %s is not a leasefs mount", lease.ErrInvalid, mountpoint)
	}
	var reply unmountReply
	err = fuseconn.AsOwner(m, func() (err error) {
		reply, err = askToUnmount(path, force)
		return err
	})
	switch {
	case disconnected(err):
		return 0, detachDead(m)
	case err != nil:
		return 0, &os.PathError{Op: "unmount", Path: mountpoint, Err: err}
	case len(reply.Holds) > 0:
		return 0, fmt.Errorf("%w: %s", ErrBusy, strings.Join(reply.Holds, ", "))
	case reply.Error != "":
		return reply.PID, errors.New(reply.Error)
	}
	return reply.PID, nil
}

// detachDead first sees the holders of a daemon that has died to their end.
func detachDead(m *mountinfo.Info) error {
	runDir, err := shared.RunDir()
	if err == nil {
		err = guard.StopOrphans(context.Background(), runDir, "", unix.Mkdev(uint32(m.Major), uint32(m.Minor)), nil)
	}
	return errors.Join(err, fuseconn.Detach(m.Mountpoint))
}

func askToUnmount(path string, force bool) (reply unmountReply, err error) {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	if err != nil {
		return reply, err
	}
	defer unix.Close(fd)
	request := uintptr(ioctlUnmount)
	if force {
		request = ioctlUnmountNow
	}
	var buf [replySize]byte
	if _, _, errno := unix.Syscall(unix.SYS_IOCTL, uintptr(fd), request, uintptr(unsafe.Pointer(&buf))); errno != 0 {
		return reply, errno
	}
	return reply, json.Unmarshal(bytes.TrimRight(buf[:], "\x00"), &reply)
}

func (f *fileSystem) Ioctl(_ <-chan struct{}, in *fuse.IoctlIn, _ []byte, _ *fuse.IoctlOut, out []byte) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID || in.Cmd != ioctlUnmount && in.Cmd != ioctlUnmountNow {
		return fuse.Status(unix.ENOTTY)
	}
	if in.Uid != 0 && in.Uid != f.owner.Uid {
		return fuse.EPERM
	}
	reply := unmountReply{PID: os.Getpid(), Holds: f.shutDownUnlessHeld(in.Cmd == ioctlUnmountNow)}
	if len(reply.Holds) == 0 {
		ctx, cancel := f.untilRealSignal(&in.InHeader)
		defer cancel()
		select {
		case <-f.left:
		case <-ctx.Done():
		}
		// Both are ready when the connection closes right after the hosts have left.
		select {
		case <-f.left:
		default:
			return fuse.EINTR
		}
		if f.leaveErr != nil {
			reply.Error = fmt.Sprintf("%.600s", f.leaveErr)
		}
	}
	text, err := json.Marshal(reply)
	if err != nil || copy(out, text) < len(text) {
		return fuse.EIO
	}
	return fuse.OK
}

// shutDownUnlessHeld describes the holds that are in the way, if any.
func (f *fileSystem) shutDownUnlessHeld(force bool) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var holds []string
	for _, s := range f.spaces {
		if s.session == nil || force {
			continue
		}
		for _, h := range s.session.holds {
			holds = append(holds, lease.Printable(fmt.Sprintf("%s/%s (taken by process %d, %s)", s.name, fileName(h.resource.Name()), h.taker.PID, h.taker.Command)))
		}
	}
	if slices.Sort(holds); len(holds) > maxNamedHolds {
		holds = append(holds[:maxNamedHolds], fmt.Sprintf("and %d more", len(holds)-maxNamedHolds))
	}
	if len(holds) == 0 {
		f.shutDown(errUnmounting)
	}
	return holds
}
