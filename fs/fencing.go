package fs

import (
	"context"
	"errors"
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"github.com/leasefs/leasefs/lease"
)

// fencing is what a mount that joins needs for stopping holders.
type fencing struct {
	protection  string // as .status has it
	runDir      string
	guardLog    guard.Log
	watchdog    *watchdog.Watchdog // nil if there is none
	stopFeeding func()
	unfed       atomic.Bool // feeding fails, so the watchdog may not be there for us
}

func (f *fileSystem) openFencing(ctx context.Context, spec string) (err error) {
	if f.runDir, err = shared.RunDir(); err != nil {
		return err
	}
	guard.Protect()
	if f.protection = "guard"; spec == "" {
		return nil
	}
	if f.protection = "watchdog"; spec == watchdog.Wdmd {
		f.protection = "wdmd"
	}
	if err := f.openWatchdog(ctx, spec); err != nil {
		return err
	}
	f.stopFeeding = f.watchdog.KeepFed(f.fed)
	return nil
}

func (f *fileSystem) openWatchdog(ctx context.Context, spec string) (err error) {
	if len(f.spaces) > watchdog.MaxLockspaces {
		return fmt.Errorf("%w: %d lockspaces; a watchdog serves at most %d", lease.ErrInvalid, len(f.spaces), watchdog.MaxLockspaces)
	}
	needs := watchdog.Needs{IO: math.MaxInt64, Fence: math.MaxInt64}
	progress := func(message string) { f.log.Info(message) }
	for _, s := range f.spaces {
		if s.config.Join == nil || s.checkJoin() != nil {
			continue
		}
		if s.config.Join.FenceTimeout == 0 {
			return fmt.Errorf("%w: a watchdog needs the fence timeout to be given", lease.ErrInvalid)
		}
		if s.config.Join.Progress != nil {
			progress = s.config.Join.Progress
		}
		needs = watchdog.Needs{IO: min(needs.IO, s.ls.Info().IOTimeout), Fence: min(needs.Fence, s.config.Join.FenceTimeout)}
	}
	// The guards of a daemon that has died keep the device until its holders are gone.
	for began, first := time.Now(), true; ; first = false {
		f.watchdog, err = watchdog.Open(spec, f.runDir, needs)
		switch {
		case errors.Is(err, watchdog.ErrUnfit):
			return fmt.Errorf("%w: %w", lease.ErrInvalid, err)
		case !errors.Is(err, watchdog.ErrInUse) || time.Since(began) > needs.Fence || ctx.Err() != nil:
			return err
		case first:
			progress(fmt.Sprintf("watchdog %s is in use; waiting up to %v, in case an earlier mount's holders are being stopped", spec, needs.Fence))
		}
		time.Sleep(watchTick)
	}
}

// fed takes the outcome of a feeding.
func (f *fileSystem) fed(err error) {
	if was := f.unfed.Swap(err != nil); err != nil && !was {
		f.log.Error("cannot feed the watchdog; no lease is granted until that works again", "error", err)
	}
}

// closeFencing disarms the watchdog. Every holder and guard must be gone.
func (f *fileSystem) closeFencing() error {
	if f.watchdog == nil {
		return nil
	}
	f.stopFeeding()
	if err := f.watchdog.Disarm(); err != nil {
		return fmt.Errorf("the watchdog was not disarmed, and may reset the machine: %w", err)
	}
	return nil
}
