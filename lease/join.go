package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
)

// JoinOptions say how to join.
type JoinOptions struct {
	// HostID is from 1 to Info.Hosts. With 0 one is chosen, unless the lockspace
	// is not leasefs's: then its owner hands them out.
	HostID int
	// HostName is shown to other hosts, and required. It should be unique, and the
	// same after a crash.
	HostName string
	// FenceTimeout is this host's W: how long it gets to stop its work after losing its
	// leases. It is 0.5 to 60 seconds, by default the lockspace's. In sanlock's format it is
	// whole seconds from 2, by default 60, or less if sanlock's is.
	FenceTimeout time.Duration
	// Progress, if set, is told about a wait before it begins.
	Progress func(message string)
	// Fence and StopOrphans let the leases of a process that has died move at once, in the
	// native format. If one on this machine had joined with the same Fence, Join calls
	// StopOrphans. By returning nil that vouches that all work under its leases has ended.
	Fence       string
	StopOrphans func(context.Context) error
}

// CheckJoin returns the error that Join would give for these options, without I/O.
func (ls *Lockspace) CheckJoin(o JoinOptions) error {
	return ls.format.CheckJoin(format.JoinOptions(o))
}

// Check is the part of [Lockspace.CheckJoin] that needs no lockspace yet.
func (o JoinOptions) Check(open Options) error {
	return native.CheckJoinOptions(format.JoinOptions(o), format.Options(open))
}

// Join claims a host ID. In sanlock's format that takes 2T. If the ID's last user did not
// leave, it can take 8T + W more; see also [Lockspace.Forget]. The context limits only the joining; a claim that is
// cut short is left to expire.
func (ls *Lockspace) Join(ctx context.Context, o JoinOptions) (*Host, error) {
	return newHost(ls.format.Join(ctx, format.JoinOptions(o)))
}

// Rejoin joins again, as a new generation, after h has failed. That frees h's
// leases at once, so all work under them must have ended; it waits until they
// have been released. In sanlock's format it fails while a write that timed out may
// still land. progress replaces that of the options, and may be nil.
func (h *Host) Rejoin(ctx context.Context, progress func(message string)) (*Host, error) {
	if h.grants.Term.Check() == nil {
		return nil, fmt.Errorf("%w: the host is still joined", ErrInvalid)
	}
	h.Abandon(ErrNotJoined) // waits for a renewal that is still under way
	if err := h.grants.AwaitIdle(ctx); err != nil {
		return nil, err
	}
	return newHost(h.format.Rejoin(ctx, progress))
}

// Forget frees the ID of a host that went silent without leaving. Until then only
// its own machine can have its slot, and sectors that it was writing stay as they are.
//
// It is the caller's word that the machine has been switched off or restarted since,
// so that no write of that host can land any more. It watches the host for 8T + W,
// and returns ErrNoHostID at a sign of life. progress may be nil.
func (ls *Lockspace) Forget(ctx context.Context, hostID int, progress func(message string)) error {
	return ls.format.Forget(ctx, hostID, progress)
}
