package fs

import (
	"errors"
	"log/slog"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/lease"
)

// refusal is an errno meant for the caller. An errno from the storage is not:
// its EIO would make flock(1) reopen the file for writing, and wait.
type refusal syscall.Errno

func (r refusal) Error() string { return syscall.Errno(r).Error() }

const (
	errBrowsing  = refusal(syscall.EROFS)
	errBusy      = refusal(syscall.EBUSY)
	errDenied    = refusal(syscall.EPERM) // for a lock, where flock(1) takes EACCES for "held"
	errExists    = refusal(syscall.EEXIST)
	errLookAgain = refusal(syscall.ESTALE)
	errNoAccess  = refusal(syscall.EACCES)
	errNoLock    = refusal(syscall.ENOLCK)
	errTooBig    = refusal(syscall.EFBIG)
	errWouldWait = refusal(syscall.EAGAIN)
)

func (s *space) status(err error, trouble syscall.Errno, action, name string) fuse.Status {
	return status(s.log, err, trouble, action, name)
}

// status is the one place where an error becomes an errno. Anything that is not
// an answer in itself is trouble: it is logged, and gives the errno for that.
func status(log *slog.Logger, err error, trouble syscall.Errno, action, name string) fuse.Status {
	errno := trouble
	refused, isRefusal := errors.AsType[refusal](err)
	switch {
	case err == nil:
		return fuse.OK
	case isRefusal:
		errno = syscall.Errno(refused)
	case isHeld(err):
		errno = syscall.EAGAIN
	case errors.Is(err, caller.ErrInterrupted):
		errno = syscall.EINTR
	case errors.Is(err, lease.ErrNotFound), errors.Is(err, errRetired):
		errno = syscall.ENOENT
	case errors.Is(err, lease.ErrTooLong):
		errno = syscall.ENAMETOOLONG
	case errors.Is(err, lease.ErrInvalid):
		errno = syscall.EINVAL
	case errors.Is(err, lease.ErrNoIndex):
		errno = syscall.EPERM
	case errors.Is(err, lease.ErrNoValue):
		errno = syscall.EOPNOTSUPP
	case errors.Is(err, lease.ErrFull):
		errno = syscall.ENOSPC
		fallthrough
	default:
		log.Error("cannot "+action, "name", name, "error", err)
	}
	return fuse.Status(errno)
}

func isHeld(err error) bool {
	_, held := errors.AsType[*lease.HeldError](err)
	return held
}

var errDirLock = errors.New("a lock on a directory would exclude no other host; lock a file in it")
