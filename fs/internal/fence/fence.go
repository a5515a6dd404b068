// Package fence stops the holders of leases that are lost, before another host can
// take those leases. This file is all that a session needs to know of it.
//
// There are three lines of defence. The daemon signals the holders (package holders).
// A guard process does so when the daemon cannot (package guard). A watchdog resets
// the machine when neither has (package watchdog).
package fence

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/lease"
)

// Why Guard.Ready refuses.
var (
	ErrNoGuard    = errors.New("the guard is not running")
	ErrNoWatchdog = errors.New("the watchdog cannot be fed")
	// ErrEmptied lasts until there is a new Guard.
	ErrEmptied = errors.New("the run directory has been emptied, as logind does at a logout")
)

// ErrOtherScope is returned by Fence.CheckScope.
var ErrOtherScope = errors.New("the record of earlier mounts' holders may not be whole")

// UpdatePeriod is how often Guard.Update must be called.
func UpdatePeriod(fenceTimeout time.Duration) time.Duration {
	return guard.HeadStart(fenceTimeout/2) / 2
}

// Fence serves all the lockspaces of a mount.
type Fence interface {
	// Protection names the last line of defence, as .status has it.
	Protection() string
	// Fits returns why a lockspace could never be protected.
	Fits(Lockspace) error
	// StopOrphans returns when no holder from an earlier mount is left. It tells
	// found of those that it has to wait for.
	StopOrphans(ctx context.Context, l Lockspace, found func(holders []string)) error
	// CheckScope follows StopOrphans. With nil, that has seen to every daemon that had
	// this Guard.Scope, and had closed any of its files for good before StopOrphans began.
	CheckScope(l Lockspace, scope string) error
	// NewGuard comes before the join, so that a watchdog is never left to the daemon alone.
	NewGuard(Lockspace) (Guard, error)
}

// Lockspace is one that is to be joined.
type Lockspace struct {
	Name, UUID              string
	Number                  int // the lowest that was free on its mount
	IOTimeout, FenceTimeout time.Duration
	Log                     *slog.Logger
}

// Guard protects the grants of one session, which are in its grant table.
type Guard interface {
	// Scope is the same for guards whose tables, and whose holders, each other's daemons
	// can find. It is "" if no other is sure to.
	Scope() string
	// Watch sets the first deadline. It comes before any grant.
	Watch(health func() lease.HostHealth)
	// Update sets the deadline anew, and returns the health that it went by.
	// Unless it is called often, the guard takes the daemon for frozen.
	Update() lease.HostHealth
	// Ready returns why a new holder could not be protected now.
	Ready() error
	// Prepare returns why a taker could not be stopped, or else what enters it in the
	// table once it has the lease. The caller must check Stopping after that.
	Prepare(Taker) (enter func() (Entry, error), err error)
	// Stopping reports whether anyone has begun to stop the holders. From then on no
	// lease may be granted or released.
	Stopping() bool
	// StopHolders returns when they have all exited. While tended says that closes are
	// still heard of, it also waits for every entry to be removed.
	StopHolders(lost bool, tended func() bool)
	// HoldersGone lifts the deadline. No Update may follow.
	HoldersGone()
	// Close dismisses the guard. Neither it nor its entries may be used afterwards.
	Close()
}

// Taker is a process that asks for a lease through a descriptor.
type Taker struct {
	caller.Process
	Name   string // its path in the lockspace
	Inode  uint64
	Flags  int
	Opened *Opening // nil if the descriptor is yet to be returned, or the lock is Personal
	// Personal says that the lock is the process's. Others that have the descriptor are no holders.
	Personal bool
}

// Opening is when and by which thread a descriptor was opened.
type Opening = holders.Opening

// OpenedBy is the Opening of a descriptor that is about to be returned.
func OpenedBy(t caller.Thread) *Opening { return &Opening{Thread: t.TID, At: shared.Now()} }

// Entry is a grant in the grant table.
type Entry interface {
	// Withdraw takes it out, since the taker is refused after all.
	Withdraw()
	// Answered says that the taker has its reply.
	Answered()
	// Covers reports whether a process is the taker, or one that it started.
	Covers(pid int) bool
	// Blocked reports whether its holder is being stopped for another lease, so that
	// this one must not be released yet.
	Blocked() bool
	// Evict stops its holders alone: by SIGTERM, and SIGKILL once forced says so. It
	// returns when they have exited and the descriptor is closed. Remove must wait for that.
	Evict(forced func() bool)
	// Linger says that the descriptor has let go, while its job is still being stopped.
	Linger()
	// Remove takes it out, since the descriptor has let go.
	Remove()
	// Unlocked has the descriptor in the caller's flock or fcntl call show that it holds no more.
	// It may follow Remove. The caller can release the lease meanwhile, and waits before its reply.
	Unlocked(caller.Thread) (wait func())
}
