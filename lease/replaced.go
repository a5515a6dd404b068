package lease

import (
	"context"
	"errors"
	"fmt"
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

// checkNotReplaced returns ErrRemoved if r's own file has gone, and another has
// its name. A holder may remove the file, but is not protected from a new one.
func (ls *Lockspace) checkNotReplaced(r Resource) error {
	file, ok := r.place().Device.(*files.File)
	if !ok || file == ls.file || r.replicated() {
		return nil
	}
	removed := file.Check(ls.info.IOTimeout)
	if !errors.Is(removed, ErrRemoved) {
		return nil
	}
	if successor, err := ls.Lookup(r.name); err != nil || successor == r {
		return nil
	}
	return fmt.Errorf("%w, and another file has the resource now", removed)
}
