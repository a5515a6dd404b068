package sanlock

import (
	"context"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// maxWarnings bounds those that nobody takes.
const maxWarnings = 100

// Host is a [format.Host].
type Host struct {
	*slots.Member
	ls      *Lockspace
	grants  *grant.Host
	options format.JoinOptions
	readyAt time.Duration // no lease is granted before

	mu       sync.Mutex
	warnings []error
}

func (h *Host) Grants() *grant.Host { return h.grants }

// Signs counts the times that time has jumped, a taker has called, or a file has appeared.
func (h *Host) Signs() uint64 { return h.ls.space.Leaps() + h.Calls() + h.ls.names.appeared.Load() }

// Published says that the lockspace's new file has just got its name.
func (h *Host) Published() { h.readyAt = h.ls.env.Now() + newFileDelay }

func (h *Host) Ready(ctx context.Context) error { return h.grants.SleepUntil(ctx, h.readyAt) }

func (h *Host) Recovering() error {
	_, err := h.ls.space.Floor()
	return err
}

func (h *Host) TakeWarnings() (warnings []error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	warnings, h.warnings = h.warnings, nil
	return warnings
}

func (h *Host) warn(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.warnings) < maxWarnings {
		h.warnings = append(h.warnings, err)
	}
}
