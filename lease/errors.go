package lease

import (
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
)

// Errors to test for with errors.Is. Each comes wrapped in its particulars.
var (
	// ErrInvalid is returned, before any write, for a bad name or option.
	ErrInvalid = errs.ErrInvalid
	// ErrTooLong is returned, before any write, for a name or a note over its limit.
	ErrTooLong = errs.ErrTooLong
	// ErrNotLockspace is returned when there is no lockspace where one is needed.
	ErrNotLockspace = errs.ErrNotLockspace
	// ErrUnfinished comes with ErrNotLockspace for native storage that is still being written, or was left so.
	ErrUnfinished = errs.ErrUnfinished
	// ErrDamaged is returned when a record that is needed fails its checks.
	ErrDamaged = errs.ErrDamaged
	// ErrUnsupported is returned for a record of an unknown version or with
	// unknown flags, and for storage of an unusable shape.
	ErrUnsupported = errs.ErrUnsupported
	// ErrRefused is returned by Format for storage that is not blank, or is in use.
	ErrRefused = errs.ErrRefused
	// ErrNoHostID is returned by Join when the host ID is in use or another machine's, or none is free.
	ErrNoHostID = errs.ErrNoHostID
	// ErrNotFound is returned when no resource has the name, and for a Resource
	// that has been deleted.
	ErrNotFound = errs.ErrNotFound
	// ErrRemoved is returned by a Lockspace whose file has been removed or replaced.
	ErrRemoved = files.ErrRemoved
	// ErrNotEmpty is returned by Host.RemoveLockspace and Host.Rmdir while there are resources.
	ErrNotEmpty = errs.ErrNotEmpty
	// ErrNoIndex is returned by Create on storage without a resource index, and by
	// Delete for a resource that is in none.
	ErrNoIndex = errs.ErrNoIndex
	// ErrFull is returned by Host.Create when the storage or its index is full.
	ErrFull = errs.ErrFull
	// ErrIsDirectory and ErrNotDirectory are returned for a name of the other kind.
	ErrIsDirectory  = errs.ErrIsDirectory
	ErrNotDirectory = errs.ErrNotDirectory
	// ErrWentBack is returned by an Acquire that may not wait, for as long as holders
	// from before a restore of the storage may still run.
	ErrWentBack = errs.ErrWentBack
	// ErrOtherSlots and ErrNotDue are returned by Acquire; see AcquireOptions.
	ErrOtherSlots = errs.ErrOtherSlots
	ErrNotDue     = errs.ErrNotDue
	// ErrRequested ends the context of a lease that has no AcquireOptions.Requested.
	ErrRequested = errs.ErrRequested
	// ErrNotJoined is returned by a Host that has failed or left, and by its leases.
	ErrNotJoined = errs.ErrNotJoined
)

// HeldError reports that a host which may be alive holds the resource, or that
// a caller on this host is ahead in the queue for it. Trying later may succeed.
// Its fields are Resource, HostID and Generation; HostID is 0 if only pins are in the way.
type HeldError = errs.HeldError
