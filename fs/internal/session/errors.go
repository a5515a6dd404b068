package session

import (
	"errors"

	"github.com/leasefs/leasefs/lease"
)

// These are answers to a caller, and not trouble to be logged.
var (
	ErrBrowsing      = errors.New("the lockspace is only browsed")
	ErrBusy          = errors.New("the resource is held, and not by the caller")
	ErrDenied        = errors.New("the caller may not take leases")
	ErrExists        = errors.New("the resource exists")
	ErrNoParent      = errors.New("the directory has been removed")
	ErrNoLease       = errors.New("the descriptor holds no lease")
	ErrRetired       = errors.New("the lockspace is no longer on the storage")
	ErrStale         = errors.New("what the descriptor stood for has gone")
	ErrTooBig        = errors.New("the note or value is too long")
	ErrWaitedTooLong = errors.New("the lease is held, and the time for waiting is up")
)

// ErrFlat is returned for a new directory in a lockspace that can have none.
var ErrFlat = errors.New("this lockspace can have no directories; leasefs convert makes one that can")

var (
	errBlocked    = errors.New("its holder is being stopped, on request or for another lease")
	errFailed     = errors.New("the lockspace has failed")
	errGuardActed = errors.New("the guard found the lease overdue and began to stop its holders")
	errUnmounting = errors.New("the file system is being unmounted")
)

// IsHeld reports whether a call was refused since the lease has another holder.
func IsHeld(err error) bool {
	_, held := errors.AsType[*lease.HeldError](err)
	return held
}
