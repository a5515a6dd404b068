package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native"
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
	// exclusive; see [Host.Request]. It must not block. Without it, a forced request
	// ends the lease's context with [ErrRequested].
	Requested func(force bool)
	// Note is as for [Lease.SetNote], and shows from the start.
	Note string

	// Slots, up to [MaxSlots], lets so many callers and pins hold the lease at once, over
	// all hosts. It is shared among them, and excludes all others. A caller with
	// another number gets [ErrOtherSlots]. It needs the native format.
	Slots int
	// OncePer, at least a second, gives [ErrNotDue] if any host has had the lease with OncePer
	// in this period. Periods count from midnight UTC on a Monday, and a call up to a quarter
	// of one early, or at most 30 s, counts for the next. It needs the native format.
	OncePer time.Duration
	// RetryFailed counts only a hold that has had SetExitStatus(0).
	RetryFailed bool
}

// MaxSlots is the most AcquireOptions.Slots.
const MaxSlots = native.MaxSlots

// Check returns why a lockspace would refuse them.
func (o AcquireOptions) Check(in Info) error {
	switch {
	case o.Slots < 0 || o.Slots > MaxSlots:
		return fmt.Errorf("%w: %d slots; use 1 to %d", ErrInvalid, o.Slots, MaxSlots)
	case o.OncePer != 0 && (o.OncePer < time.Second || o.OncePer > MaxPeriod):
		return fmt.Errorf("%w: a period of %v; use 1 s to 10 years", ErrInvalid, o.OncePer)
	case o.Shared && o.Slots != 0, o.OncePer != 0 && (o.Shared || o.Slots != 0):
		return fmt.Errorf("%w: a lease is shared, has slots or is taken once per period, but only one of those", ErrInvalid)
	case o.RetryFailed && o.OncePer == 0:
		return fmt.Errorf("%w: only what runs once per period can be retried", ErrInvalid)
	case o.Slots != 0 && in.Format != Native:
		return needsNative("slots")
	case o.OncePer != 0 && in.Format != Native:
		return needsNative("record of runs")
	}
	return checkNote(o.Note)
}

// MaxPeriod is the longest AcquireOptions.OncePer.
const MaxPeriod = 3660 * 24 * time.Hour

func (h *Host) check(o AcquireOptions) error {
	if _, ok := h.format.(format.Coordinator); ok {
		return o.Check(Info{Format: Native})
	}
	return o.Check(Info{Format: Sanlock})
}

func (o AcquireOptions) internal() grant.Options {
	return grant.Options{
		Process: grant.Process{PID: o.PID, Command: o.Command, Note: o.Note}, Shared: o.Shared, NoWait: o.NoWait,
		Waiting: o.Waiting, Requested: o.Requested, Slots: o.Slots, OncePer: o.OncePer, RetryFailed: o.RetryFailed,
	}
}

// Acquire takes a lease on r. It outlasts a holder that has died. The context
// limits only the wait; after an error nothing is held.
func (h *Host) Acquire(ctx context.Context, r Resource, o AcquireOptions) (*Lease, error) {
	if err := h.check(o); err != nil {
		return nil, err
	}
	return h.lease(h.format.Acquire(ctx, r.r, o.internal()))
}

// Request asks the exclusive holder of r, on any host, to stop: in good order or,
// with force, at once. It returns that holder's host ID, or 0 if no live host
// holds r exclusively. It neither waits nor reserves the lease. The holder hears
// within 2T of its own, provided that this host stays joined.
func (h *Host) Request(r Resource, force bool) (hostID int, err error) {
	return h.format.Request(r.r, force)
}
