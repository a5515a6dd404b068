package fs

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"

	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// SetCommand names the command for which a descriptor of a resource is about to take
// the lease. Its first 15 bytes are shown in place of the caller's own name.
func SetCommand(fd int, command string) error { return control.SetCommand(fd, command) }

// Details go with the last read of a resource, a host or .status on a mount. They are not
// in the file, whose text would then change while nothing else does. The fields are:
//   - Held, a map from host ID to how long it has had the resource, where that is known.
//   - Waiting, how many calls on this mount wait for it, and Waiters, the PIDs of the first 64.
//   - Owners, the PIDs of the first 16 processes on this mount that hold it by fcntl or lockf.
//   - Commands, a map from all those PIDs to their commands. As bytes, none can outgrow the reply.
//   - Silent and Expiry, those of [lease.HostStatus].
//   - FencingIn, fencing_in_seconds of .status as a duration, not rounded.
type Details = control.Details

// DetailsOf asks about a file that has just been read. Anyone may.
func DetailsOf(file *os.File) (d Details, err error) {
	err = control.AskOpen(int(file.Fd()), control.OpDetails, &d)
	return d, err
}

// Request asks whoever holds a mounted resource exclusively, on any host, to
// stop: by SIGTERM or, with force, SIGKILL. It returns that host's ID, or 0 if
// there is none, and does not wait. It needs root or the mounting user.
func Request(file string, force bool) (hostID int, err error) {
	path, err := mounts.Resolve(file)
	if errors.Is(err, os.ErrPermission) {
		path, err = filepath.Abs(file) // root cannot look into a user's mount
	}
	if err != nil {
		return 0, requestError(file, err)
	}
	m, err := mounts.Containing(path)
	if err != nil {
		return 0, err
	}
	if m == nil || m.FSType != mounts.Type {
		return 0, requestError(file, syscall.ENOTTY)
	}
	op := control.OpRequest
	if force {
		op = control.OpRequestNow
	}
	var reply control.RequestReply
	switch err := control.Ask(m, path, op, &reply); {
	case err != nil:
		return 0, requestError(file, err)
	case reply.Unusable:
		return 0, unusable(reply.Error)
	case reply.Error != "":
		return 0, errors.New(reply.Error)
	}
	return reply.HostID, nil
}

func requestError(file string, err error) error {
	switch {
	case errors.Is(err, syscall.ENOTTY):
		return fmt.Errorf("%w: %s is not a resource on a leasefs mount", lease.ErrInvalid, file)
	case errors.Is(err, os.ErrNotExist), errors.Is(err, syscall.ENOTDIR), errors.Is(err, syscall.ENAMETOOLONG):
		return fmt.Errorf("%w: %s: %w", lease.ErrInvalid, file, err)
	}
	return &os.PathError{Op: "request", Path: file, Err: err}
}

// unusable is a daemon's account of a record that it cannot use.
type unusable string

func (u unusable) Error() string { return string(u) }

func (unusable) Unwrap() error { return lease.ErrDamaged }

// Locate returns the leasefs mount that a path is on, and the path within it.
// The mountpoint is empty if the path is on none. For a path in .flock, or in a bind
// mount of that, it returns where the same resource is in the main tree.
func Locate(path string) (mountpoint, within string, err error) {
	if path, err = mounts.Resolve(path); err != nil {
		return "", "", err
	}
	path = mounts.InMainTree(path)
	m, err := mounts.Containing(path)
	if err != nil || m == nil || m.FSType != mounts.Type {
		return "", "", err
	}
	within, err = filepath.Rel(m.Mountpoint, path)
	return m.Mountpoint, within, err
}

// Process is a process on this machine.
type Process struct {
	PID     int
	Command string
}

// Holding returns, by inode, the processes with a holding descriptor on the mount
// that has this device number. The inode is that in the main tree. Only root sees those of other users.
func Holding(device uint64) (map[uint64][]Process, error) {
	pids, err := proc.List()
	holding, ours := map[uint64][]Process{}, proc.NewMounts(mounts.Type)
	for _, pid := range pids {
		files, _ := ours.Files(pid, nil)
		for _, f := range files {
			inode := tree.MainInode(f.Inode)
			known := holding[inode]
			if f.Device != device || !holders.ShowsHolder(f.Inode, f.Flags) || len(known) > 0 && known[len(known)-1].PID == pid {
				continue
			}
			if p, err := proc.Read(pid); err == nil {
				holding[inode] = append(known, Process{pid, p.Command})
			}
		}
	}
	return holding, err
}
