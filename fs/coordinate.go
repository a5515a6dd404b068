package fs

import (
	"encoding/json"
	"io"
	"os"
	"time"

	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/lease"
)

// These take the descriptor of a resource on a mount. Their errors are of package lease's kinds,
// except that syscall.EAGAIN stands for a lease that is held.

// SetTerms has a later flock on the descriptor heed Note, Slots, OncePer and RetryFailed. With
// Slots that must be LOCK_SH. It may then fail with EINVAL, or with EALREADY if the job is not due.
func SetTerms(fd int, o lease.AcquireOptions) error {
	_, err := control.Send(fd, control.CallWith(control.SetTerms, o))
	return err
}

// WhyRefused returns the cause for which the descriptor last got no lease, or nil.
func WhyRefused(fd int) error {
	_, err := control.Send(fd, control.Call{Verb: control.WhyRefused})
	return err
}

// SetExitStatus is [lease.Lease.SetExitStatus], for a descriptor that holds.
func SetExitStatus(fd int, status uint8) error {
	_, err := control.Send(fd, control.Call{Verb: control.SetExitStatus, ExitStatus: status})
	return err
}

// SetWholeNotes has each write to the descriptor replace the note.
func SetWholeNotes(fd int) error {
	_, err := control.Send(fd, control.Call{Verb: control.SetWholeNotes})
	return err
}

// Pin is [lease.Host.Pin] by the mount's host, and takes write permission. Unless timeout
// is 0, the lease counts as held after that.
func Pin(fd int, o lease.AcquireOptions, timeout time.Duration) error {
	c := control.CallWith(control.Pin, o)
	c.Timeout = timeout
	_, err := control.Send(fd, c)
	return err
}

// Unpin is [lease.Host.Unpin] likewise. With a host name it needs root or the mounting user.
func Unpin(fd int, hostName string) (removed bool, err error) {
	r, err := control.Send(fd, control.Call{Verb: control.Unpin, HostName: []byte(hostName)})
	return r.Removed, err
}

// History is [lease.Lockspace.History], with its text made [lease.Printable]. The file
// must not have been read, and is of no other use afterwards.
func History(file *os.File) (history []lease.PastHold, err error) {
	if _, err := control.Send(int(file.Fd()), control.Call{Verb: control.ShowHistory}); err != nil {
		return nil, err
	}
	text, err := io.ReadAll(file)
	if err != nil {
		return nil, err
	}
	err = json.Unmarshal(text, &history)
	return history, err
}
