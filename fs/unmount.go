package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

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
		if top, _, _ := Locate(path); top != "" {
			return 0, fmt.Errorf("%w: %s is inside the mount; name its mountpoint, %s", lease.ErrInvalid, mountpoint, top)
		}
		return 0, fmt.Errorf("%w: %s is not a leasefs mount", lease.ErrInvalid, mountpoint)
	}
	var reply control.UnmountReply
	op := control.OpUnmount
	if force {
		op = control.OpUnmountNow
	}
	err = control.Ask(m, path, op, &reply)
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
	if now == nil || now.ID != m.ID || !mounts.Disconnected(control.Ask(now, now.Mountpoint, control.OpDetails, new(Details))) {
		return errors.Join(err, findErr)
	}
	return errors.Join(err, mounts.Detach(m.Mountpoint))
}
