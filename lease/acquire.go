package lease

import (
	"context"

	"github.com/leasefs/leasefs/lease/internal/grant"
)

// AcquireOptions say how to take a lease. The zero value waits for an exclusive one.
type AcquireOptions struct {
	// Shared lets other sharers hold the lease too. A sharer waits behind an
	// exclusive caller that came first, even while the lease is shared.
	Shared bool
	// NoWait returns a [*HeldError] rather than wait for a holder. Of several
	// hosts that try a free lease at once, exactly one gets it.
	NoWait bool
	// PID and Command tell other hosts which process took the lease.
	PID     int
	Command string
	// Waiting, if set, is called when a wait for a holder begins.
	Waiting func()
	// Requested, if set, is called when some host asks for the lease while it is
	// exclusive; see [Host.Request]. It must not block.
	Requested func(force bool)
}

func (o AcquireOptions) internal() grant.Options {
	return grant.Options{Process: grant.Process{PID: o.PID, Command: o.Command}, Shared: o.Shared, NoWait: o.NoWait, Waiting: o.Waiting, Requested: o.Requested}
}

// Acquire takes a lease on r. It outlasts a holder that has died. The context
// limits only the wait; after an error nothing is held.
func (h *Host) Acquire(ctx context.Context, r Resource, o AcquireOptions) (*Lease, error) {
	return h.lease(h.format.Acquire(ctx, r.r, o.internal()))
}

// Request asks the exclusive holder of r, on any host, to stop: in good order or,
// with force, at once. It returns that holder's host ID, or 0 if no live host
// holds r exclusively. It neither waits nor reserves the lease. The holder hears
// within 2T of its own, provided that this host stays joined.
func (h *Host) Request(r Resource, force bool) (hostID int, err error) {
	return h.format.Request(r.r, force)
}
