package fs

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const maxNamedHolds = 8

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
	path, err := mounts.Resolve(mountpoint)
	if err != nil {
		return 0, fmt.Errorf("%w: %w", lease.ErrInvalid, err)
	}
	m, err := mounts.Find(path)
	if err != nil {
		return 0, err
	}
	if m == nil || m.FSType != mounts.Type {
		return 0, fmt.Errorf("%w: %s is not a leasefs mount", lease.ErrInvalid, mountpoint)
	}
	var reply unmountReply
	command := uintptr(ioctlUnmount)
	if force {
		command = ioctlUnmountNow
	}
	err = ask(m, path, command, &reply)
	switch {
	case mounts.Disconnected(err):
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
		err = guard.StopOrphans(context.Background(), runDir, "", unix.Mkdev(uint32(m.Major), uint32(m.Minor)), guard.Stop{Log: slog.Default()})
	}
	// A new mount may have taken its place during that wait.
	now, findErr := mounts.Find(m.Mountpoint)
	if now == nil || now.ID != m.ID || !mounts.Disconnected(ask(now, now.Mountpoint, ioctlDetails, new(Details))) {
		return errors.Join(err, findErr)
	}
	return errors.Join(err, mounts.Detach(m.Mountpoint))
}

func (f *fileSystem) serveUnmount(in *fuse.IoctlIn, out []byte) fuse.Status {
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
	return answer(out, reply)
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
		for _, h := range s.session.allHolds() {
			holds = append(holds, lease.Printable(fmt.Sprintf("%s/%s (taken by process %d, %s)", s.name, tree.FileName(h.resource.Name()), h.taker.PID, h.taker.Command)))
		}
	}
	if len(holds) == 0 {
		f.shutDown(errUnmounting)
	}
	slices.Sort(holds)
	return abridge(holds)
}

// abridge names as many holds as fit in a reply, where a byte can take up six.
func abridge(holds []string) []string {
	room := replySize - 100 // less the other fields, and the count
	for i, hold := range holds {
		text, _ := json.Marshal(hold) // no string fails
		if room -= len(text) + 1; room < 0 || i == maxNamedHolds {
			return append(holds[:i], fmt.Sprintf("and %d more", len(holds)-i))
		}
	}
	return holds
}
