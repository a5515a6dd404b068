package fuseops

import (
	"errors"
	"log/slog"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/lease"
)

// refusal is an errno meant for the caller. An errno from the storage is not:
// its EIO would make flock(1) reopen the file for writing, and wait.
type refusal syscall.Errno

func (r refusal) Error() string { return syscall.Errno(r).Error() }

const (
	errLookAgain = refusal(syscall.ESTALE) // the kernel starts the call over, once
	errNoAccess  = refusal(syscall.EACCES)
)

// answers are the errors that a caller can act on, and so need no line in the log.
var answers = []struct {
	err   error
	errno syscall.Errno
}{
	{session.ErrBrowsing, syscall.EROFS},
	{session.ErrBusy, syscall.EBUSY},
	{fcntl.ErrDeadlock, syscall.EDEADLK},
	{session.ErrDenied, syscall.EPERM}, // flock(1) would take EACCES for "held"
	{session.ErrExists, syscall.EEXIST},
	{session.ErrNoLease, syscall.ENOLCK},
	{session.ErrNoParent, syscall.ENOENT},
	{session.ErrStale, syscall.ESTALE},
	{session.ErrTooBig, syscall.EFBIG},
	{session.ErrWaitedTooLong, syscall.EAGAIN},
	{lease.ErrNotDue, syscall.EALREADY},
	{lease.ErrOtherSlots, syscall.EINVAL},
	{fcntl.ErrWouldWait, syscall.EAGAIN},
	{caller.ErrInterrupted, syscall.EINTR},
	{session.ErrRetired, syscall.ENOENT},
	{lease.ErrNotFound, syscall.ENOENT},
	{lease.ErrNotEmpty, syscall.ENOTEMPTY},
	{lease.ErrIsDirectory, syscall.EISDIR},
	{lease.ErrNotDirectory, syscall.ENOTDIR},
	{lease.ErrTooLong, syscall.ENAMETOOLONG},
	{lease.ErrInvalid, syscall.EINVAL},
	{lease.ErrNoIndex, syscall.EPERM},
	{lease.ErrNoValue, syscall.EOPNOTSUPP},
}

// status is the one place where an error becomes an errno. Anything that is not
// an answer in itself is trouble: it is logged, and gives the errno for that.
func status(log *slog.Logger, err error, trouble syscall.Errno, action, name string) fuse.Status {
	if err == nil {
		return fuse.OK
	} else if refused, ok := errors.AsType[refusal](err); ok {
		return fuse.Status(refused)
	} else if session.IsHeld(err) {
		return fuse.EAGAIN
	}
	for _, answer := range answers {
		if errors.Is(err, answer.err) {
			return fuse.Status(answer.errno)
		}
	}
	log.Error("cannot "+action, "name", name, "error", err)
	if errors.Is(err, lease.ErrFull) {
		return fuse.Status(syscall.ENOSPC)
	} else if errors.Is(err, session.ErrFlat) {
		return fuse.EPERM
	}
	return fuse.Status(trouble)
}

// status is for a call that may be on its way to a lease, whose trouble is ENOLCK.
func (p place) status(err error, action string) fuse.Status {
	return status(p.space.Log, err, syscall.ENOLCK, action, p.Name)
}

// refusalAtTop passes on those of the storage's errors that are answers to mkdir and rmdir.
func refusalAtTop(err error) error {
	switch {
	case errors.Is(err, os.ErrExist):
		return refusal(syscall.EEXIST)
	case errors.Is(err, os.ErrPermission):
		return refusal(syscall.EPERM)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return refusal(syscall.ENOSPC)
	}
	return err
}
