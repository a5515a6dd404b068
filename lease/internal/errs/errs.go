// Package errs holds the kinds of error that the engine's packages share.
// Package lease exports and documents them.
package errs

import (
	"errors"
	"fmt"
)

var (
	ErrInvalid      = errors.New("invalid value")
	ErrTooLong      = errors.New("too long")
	ErrDamaged      = errors.New("damaged")
	ErrUnsupported  = errors.New("unsupported")
	ErrNotLockspace = errors.New("not a lockspace")
	ErrRefused      = errors.New("refusing to overwrite")
	ErrNoHostID     = errors.New("cannot join")
	ErrNotFound     = errors.New("no such resource")
	ErrNotEmpty     = errors.New("the lockspace has resources")
	ErrShared       = errors.New("the lease is shared, not exclusive")
	ErrNoIndex      = errors.New("the lockspace has no resource index")
	ErrFull         = errors.New("no room for another resource")
	ErrNoValue      = errors.New("the resource has no value block")
	ErrWentBack     = errors.New("the storage has gone back in time, as after a restore")
	ErrIsDirectory  = errors.New("is a directory")
	ErrNotDirectory = errors.New("is not a directory")
	ErrRequested    = errors.New("a forced request has taken the lease away")
	ErrOtherSlots   = errors.New("its holders have another number of slots")
	ErrNotDue       = errors.New("the job has run in this period")
	ErrUnfinished   = errors.New("the init, replace or convert that was filling it has not finished")
	ErrNotJoined    = errors.New("this host is out of the lockspace")
)

// IsFlaw reports whether the storage was read, and its bytes cannot be used.
func IsFlaw(err error) bool { return errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnsupported) }

// HeldError reports that a live host has the resource, or is ahead in its queue.
type HeldError struct {
	Resource   string
	HostID     int
	Generation uint64
}

func (e *HeldError) Error() string {
	if e.HostID == 0 {
		return fmt.Sprintf("%q is pinned", e.Resource)
	}
	return fmt.Sprintf("%q is held by host %d (generation %d)", e.Resource, e.HostID, e.Generation)
}
