package fence

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"github.com/leasefs/leasefs/lease"
)

// Arm opens and feeds a watchdog, for a mount with that many lockspaces, of which
// some are to be joined. It tells progress of a wait before it begins.
func (m *Machine) Arm(ctx context.Context, spec string, lockspaces int, joining []Lockspace, progress func(string)) (err error) {
	if lockspaces > watchdog.MaxLockspaces {
		return fmt.Errorf("%w: %d lockspaces; a watchdog serves at most %d", lease.ErrInvalid, lockspaces, watchdog.MaxLockspaces)
	}
	needs := watchdog.Needs{IO: math.MaxInt64, Fence: math.MaxInt64}
	for _, l := range joining {
		if l.FenceTimeout == 0 {
			return fmt.Errorf("%w: a watchdog needs the fence timeout to be given", lease.ErrInvalid)
		}
		needs = watchdog.Needs{IO: min(needs.IO, l.IOTimeout), Fence: min(needs.Fence, l.FenceTimeout)}
	}
	if m.watchdog, err = openWatchdog(ctx, spec, m.runDir, needs, progress); err != nil {
		return err
	}
	if m.protection = "watchdog"; spec == watchdog.Wdmd {
		m.protection = "wdmd"
	}
	m.stopFeeding = m.watchdog.KeepFed(m.fed)
	return nil
}

// openWatchdog waits for the guards of a daemon that has died, which keep the device
// until its holders are gone.
func openWatchdog(ctx context.Context, spec, runDir string, needs watchdog.Needs, progress func(string)) (*watchdog.Watchdog, error) {
	for began, first := time.Now(), true; ; first = false {
		dog, err := watchdog.Open(spec, runDir, needs)
		switch {
		case errors.Is(err, watchdog.ErrUnfit):
			return nil, fmt.Errorf("%w: %w", lease.ErrInvalid, err)
		case !errors.Is(err, watchdog.ErrInUse) || time.Since(began) > needs.Fence || ctx.Err() != nil:
			return dog, err
		case first:
			progress(fmt.Sprintf("watchdog %s is in use; waiting up to %v, in case an earlier mount's holders are being stopped", spec, needs.Fence))
		}
		time.Sleep(retryPause)
	}
}

func (m *Machine) Fits(l Lockspace) error {
	switch {
	case m.watchdog == nil:
		return nil
	case l.Number >= watchdog.MaxLockspaces:
		return fmt.Errorf("%w: a watchdog serves at most %d lockspaces", lease.ErrInvalid, watchdog.MaxLockspaces)
	}
	return m.watchdog.Fits(watchdog.Needs{IO: l.IOTimeout, Fence: l.FenceTimeout})
}

// fed takes the outcome of a feeding.
func (m *Machine) fed(err error) {
	if was := m.unfed.Swap(err != nil); err != nil && !was {
		m.log.Error("cannot feed the watchdog; no lease is granted until that works again", "error", err)
	}
}

// Close disarms the watchdog, if there is a fence and it has one. Every holder and
// guard must be gone.
func (m *Machine) Close() error {
	if m == nil || m.watchdog == nil {
		return nil
	}
	m.stopFeeding()
	if err := m.watchdog.Disarm(); err != nil {
		return fmt.Errorf("the watchdog was not disarmed, and may reset the machine: %w", err)
	}
	return nil
}
