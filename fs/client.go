package fs

import (
	"os"
	"time"

	"github.com/leasefs/leasefs/fs/internal/control"
)

// ErrBusy is returned by Unmount while leases are held.
var ErrBusy = control.ErrBusy

// Unmount asks the process that serves a mount to leave and unmount, and returns
// that process's ID once it has, or 0 if it was dead. With force it stops any
// holders first. It needs root or the mounting user.
func Unmount(mountpoint string, force bool) (pid int, err error) {
	return control.Unmount(mountpoint, force)
}

// Request asks whoever holds a mounted resource exclusively, on any host, to
// stop: by SIGTERM or, with force, SIGKILL. It returns that host's ID, or 0 if
// there is none, and does not wait. It needs root or the mounting user.
func Request(file string, force bool) (hostID int, err error) { return control.Request(file, force) }

// SetCommand names the command for which a descriptor of a resource is about to take
// the lease. Its first 15 bytes are shown in place of the caller's own name.
func SetCommand(fd int, command string) error { return control.SetCommand(fd, command) }

// Details go with the last read of a resource, a host or .status on a mount. They are not
// in the file, whose text would then change while nothing else does.
type Details struct {
	// Held is how long each host has had the resource, by host ID, where that is known.
	Held map[int]time.Duration `json:"held,omitempty"`
	// Waiting is how many calls on this mount wait for it, and Waiters the PIDs of the first 64.
	Waiting int   `json:"waiting,omitempty"`
	Waiters []int `json:"waiters,omitempty"`
	// Commands are those of the Waiters, by PID. As bytes, none can outgrow the reply.
	Commands map[int][]byte `json:"commands,omitempty"`
	// Silent and Expiry are those of [lease.HostStatus].
	Silent time.Duration `json:"silent,omitempty"`
	Expiry time.Duration `json:"expiry,omitempty"`
	// FencingIn is fencing_in_seconds of .status, not rounded.
	FencingIn time.Duration `json:"fencing_in,omitempty"`
}

// DetailsOf asks about a file that has just been read. Anyone may.
func DetailsOf(file *os.File) (Details, error) {
	d, err := control.DetailsOf(file)
	return Details(d), err
}
