package control

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const maxNamedHolds = 8

// UnmountReply answers OpUnmount.
type UnmountReply struct {
	PID   int      `json:"pid"`
	Holds []string `json:"holds,omitempty"`
	Error string   `json:"error,omitempty"`
}

// ErrBusy is returned by Unmount while leases are held.
var ErrBusy = errors.New("leases are held")

// Unmount returns the daemon's PID once it has left and unmounted, or 0 if it was dead.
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
	var reply UnmountReply
	op := OpUnmount
	if force {
		op = OpUnmountNow
	}
	err = ask(m, path, op, &reply)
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
	if now == nil || now.ID != m.ID || !mounts.Disconnected(ask(now, now.Mountpoint, OpDetails, new(Details))) {
		return errors.Join(err, findErr)
	}
	return errors.Join(err, mounts.Detach(m.Mountpoint))
}

// Busy is the reply while leases are held. It names as many as fit, where a byte can take up six.
func Busy(holds []string) UnmountReply {
	slices.Sort(holds)
	room := replySize - 100 // less the other fields, and the count
	for i, hold := range holds {
		text, _ := json.Marshal(hold) // no string fails
		if room -= len(text) + 1; room < 0 || i == maxNamedHolds {
			holds = append(holds[:i], fmt.Sprintf("and %d more", len(holds)-i))
			break
		}
	}
	return UnmountReply{PID: os.Getpid(), Holds: holds}
}

// Unmounted is the reply once the mount has gone, with the outcome of leaving.
func Unmounted(err error) UnmountReply {
	reply := UnmountReply{PID: os.Getpid()}
	if err != nil {
		reply.Error = fmt.Sprintf("%.600s", err)
	}
	return reply
}
