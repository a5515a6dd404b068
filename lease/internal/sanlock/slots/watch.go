package slots

import (
	"context"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// watchPeriod is between two looks at a host that is only waited for.
const watchPeriod = 500 * time.Millisecond

// watch looks at slots until that is done or fails.
func (s *Space) watch(ctx context.Context, period time.Duration, look func(again bool) (done bool, err error)) error {
	for again := false; ; again = true {
		if done, err := look(again); done || err != nil {
			return err
		}
		if err := env.Sleep(ctx, s.env, period); err != nil {
			return err
		}
	}
}

// AwaitGone watches until each of the owners is free or dead. It stops at one that
// is alive or whose slot is damaged, and returns it. watching is told of a wait.
func (s *Space) AwaitGone(ctx context.Context, owners []ondisk.Owner, timeout time.Duration, watching func(Host)) (stays *Host, err error) {
	err = s.watch(ctx, watchPeriod, func(again bool) (bool, error) {
		var silent *Host
		for _, owner := range owners {
			if owner.Host < 1 || owner.Host > uint64(s.area.Geometry.MaxHosts()) {
				continue // no host can have that ID
			}
			switch liveness, host, err := s.Judge(owner, timeout); {
			case err != nil:
				return false, err
			case host.Damaged(), liveness == delta.Live:
				stays = &host
				return true, nil
			case !liveness.Gone():
				silent = &host
			}
		}
		if silent != nil && !again {
			watching(*silent)
		}
		return silent == nil, nil
	})
	return stays, err
}

// AwaitStill watches a damaged slot, whose owner has the given timeouts, until that
// must be dead. unchanged reads the slot, and fails unless it is as it was at seenAt.
func (s *Space) AwaitStill(ctx context.Context, t delta.Timeouts, seenAt time.Duration, unchanged func() error) error {
	var w delta.Watch
	w.Change(delta.Record{Joined: true, Timeouts: t}, delta.Never, seenAt)
	return s.watch(ctx, watchPeriod, func(bool) (bool, error) {
		dead := w.Judge(s.env.Now()).Liveness == delta.Dead // as of before the read
		return dead, unchanged()
	})
}
