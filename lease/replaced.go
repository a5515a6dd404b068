package lease

import (
	"context"
	"errors"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
)

// newFileDelay is how long a new file gives no lease. It may stand in for one that
// was just removed, whose holders are killed once their hosts have noticed. No
// join is shorter, so this matters only to a file that needs none.
const newFileDelay = 2 * time.Second

// Ready waits until leases can be taken. That takes up to two seconds in a
// lockspace that this host has just made, and Acquire waits for it too.
func (h *Host) Ready(ctx context.Context) error { return h.sleepUntil(ctx, h.readyAt) }

func (h *Host) sleepUntil(ctx context.Context, at time.Duration) error {
	e := h.ls.env
	for now := e.Now(); now < at; now = e.Now() {
		if e.Wait(at-now, ctx.Done(), h.ctx.Done()); env.Closed(ctx.Done()) {
			return context.Cause(ctx)
		} else if err := h.check(); err != nil {
			return err
		}
	}
	return nil
}

// replaced reports whether r has gone, and another resource has its name. A holder
// may remove r's file, but its lease excludes nobody from a new one.
func (ls *Lockspace) replaced(r Resource) bool {
	if ls.names.given[r.name] == r && !r.replicated() && r.place().Device != ls.storage.Device {
		// Nothing looks for such a resource anywhere else.
		return errors.Is(files.BeginCheckReplaced(r.place().Device, ls.info.IOTimeout)(), files.ErrReplaced)
	}
	if has, err := ls.has(r); has || err != nil {
		return false
	}
	successor, err := ls.Lookup(r.name)
	return err == nil && successor != r
}
