package lease

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
)

// Pin is a hold that needs no process and no membership. It never expires.
type Pin struct {
	// HostID is the one that the host had then.
	HostID   int
	HostName string
	Since    time.Time
	Note     string
}

var errNoPins = needsNative("pins")

// Pin waits for the lease as Acquire does, and keeps it for this machine and host name until
// [Host.Unpin]. It keeps out this host's callers too. Of the options it heeds NoWait, Waiting,
// Slots and Note. Pinning again changes at most the note. After an I/O error, or a crash in
// the call, the pin may be there or not; either call settles that.
func (h *Host) Pin(ctx context.Context, r Resource, o AcquireOptions) error {
	c, ok := h.format.(format.Coordinator)
	if !ok {
		return errNoPins
	} else if o.Shared || o.OncePer != 0 {
		return fmt.Errorf("%w: a pin is not shared, and has no period", ErrInvalid)
	} else if err := h.check(o); err != nil {
		return err
	}
	return c.Pin(ctx, r.r, o.internal())
}

// Unpin removes this host's pin or, given a host name, that host's. It reports whether there was one.
func (h *Host) Unpin(ctx context.Context, r Resource, hostName string) (removed bool, err error) {
	if c, ok := h.format.(format.Coordinator); ok {
		return c.Unpin(ctx, r.r, hostName)
	}
	return false, errNoPins
}

// Touch sets [ResourceStatus].Modified of a resource or a directory, for all hosts. It
// returns a [*HeldError] while that is held, other than by slots and pins.
func (h *Host) Touch(ctx context.Context, r Resource, at time.Time) error {
	if c, ok := h.format.(format.Coordinator); ok {
		return c.Touch(ctx, r.r, at)
	}
	return needsNative("times")
}
