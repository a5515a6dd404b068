package session

import (
	"context"
	"errors"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/metrics"
	"github.com/leasefs/leasefs/lease"
)

// failures are why a call got no lease: the first that matches, or else Other.
var failures = [metrics.Other][]error{
	metrics.Held:        {ErrWouldWait},
	metrics.Interrupted: {caller.ErrInterrupted, errUnmounting, context.Canceled},
	metrics.Denied:      {ErrDenied, ErrBrowsing},
	metrics.Deleted:     {lease.ErrNotFound, ErrRetired},
	metrics.NotJoined:   {lease.ErrNotJoined, errFailed, errGuardActed},
	metrics.Damaged:     {lease.ErrDamaged},
	metrics.Unsupported: {lease.ErrUnsupported},
	metrics.Unprotected: {fence.ErrNoGuard, fence.ErrNoWatchdog},
	metrics.Limit:       {lease.ErrFull, errTooManyWaiters},
	metrics.IO:          {blockio.ErrTimeout, blockio.ErrPending, syscall.EIO},
}

func failureOf(err error) metrics.Failure {
	if IsHeld(err) {
		return metrics.Held
	}
	for failure, targets := range failures {
		if slices.ContainsFunc(targets, func(target error) bool { return errors.Is(err, target) }) {
			return metrics.Failure(failure)
		}
	}
	return metrics.Other
}

// count records the outcome of a call for a lease.
func (s *Space) count(m Mode, began time.Time, waited bool, err error) {
	if err != nil {
		s.tally.Failures[failureOf(err)].Add(1)
	} else {
		s.tally.Granted(m == Shared, waited, time.Since(began))
	}
}
