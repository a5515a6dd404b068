package fs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/guard"
	"github.com/leasefs/leasefs/lease"
)

const (
	// watchTick is how often the guard is told of renewals.
	watchTick = 100 * time.Millisecond
	// unmountLag is how long after the end of a connection its unmount may show.
	unmountLag = 250 * time.Millisecond
)

var (
	errGuardActed = errors.New("the guard found the lease overdue and began to stop its holders")
	errUnproven   = errors.New("the FUSE connection ended with leases held, and a descriptor may still be open")
)

// session is one generation of membership, and the holds granted under it.
type session struct {
	space *space
	host  *lease.Host
	board *guard.Board
	guard *guard.Process // nil while it cannot be restarted; set under fs.mu

	// ctx ends when the session grants no more. calls counts what still uses it.
	ctx   context.Context
	end   context.CancelCauseFunc
	calls sync.WaitGroup

	// Guarded by fs.mu.
	holds map[lease.Resource]*hold // until their leases are given up
	over  bool                     // the board is gone
}

func newSession(space *space, host *lease.Host) (*session, error) {
	s := &session{space: space, host: host, holds: map[lease.Resource]*hold{}}
	health := host.Health()
	var err error
	s.board, err = guard.NewBoard(space.fs.conn.Device, 1+rand.Uint32N(1<<30), s.timeLeft(health), health.FenceTimeout/2)
	if err != nil {
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	if s.guard, err = guard.Start(s.board); err != nil {
		return nil, errors.Join(err, s.board.Close())
	}
	s.ctx, s.end = context.WithCancelCause(space.fs.ctx)
	return s, nil
}

func (s *session) timeLeft(h lease.HostHealth) time.Duration {
	return 8*s.space.ls.Info().IOTimeout - h.SinceRenewal
}

// run returns when the session is over and its holders are gone.
func (s *session) run() error {
	reason := s.watch()
	s.space.fs.mu.Lock()
	s.end(reason)
	s.space.fs.mu.Unlock()
	lost := reason != context.Cause(s.space.fs.ctx)
	if lost {
		s.space.setState(failed, reason)
		s.space.log.Error("the lockspace has failed, and its leases are lost", "error", reason)
	}
	return s.finish(lost, reason)
}

// watch keeps the guard alive and informed, until there is a reason to stop.
func (s *session) watch() error {
	tick := time.NewTicker(watchTick)
	defer tick.Stop()
	for failing := false; ; {
		health := s.postHealth()
		switch {
		case health.Err != nil:
			return health.Err
		case s.board.Stopping():
			return errGuardActed
		case health.Failing && !failing:
			s.space.log.Warn("cannot renew; holders will be stopped unless the storage comes back",
				"within", s.timeLeft(health).Round(time.Second), "error", health.Trouble)
		case failing && !health.Failing:
			s.space.log.Info("renewing again")
		}
		failing = health.Failing
		s.keepGuard()
		select {
		case <-tick.C:
		case <-s.host.Context().Done():
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

func (s *session) postHealth() lease.HostHealth {
	now := guard.Now() // before the age is taken, so the deadline errs early
	health := s.host.Health()
	s.board.Renewed(now + s.timeLeft(health))
	return health
}

func (s *session) guarded() bool {
	if s.guard == nil {
		return false
	}
	select {
	case <-s.guard.Done():
		return false
	default:
		return true
	}
}

func (s *session) keepGuard() {
	if s.guarded() {
		return
	}
	if s.guard != nil {
		s.space.log.Warn("the guard has died; starting another")
		s.guard.Dismiss()
	}
	process, err := guard.Start(s.board)
	if err != nil && s.guard != nil {
		s.space.log.Error("no lease is granted until there is a guard again", "error", err)
	}
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	s.guard = process
}

// finish stops the holders, and only then gives up their leases and the host ID.
func (s *session) finish(lost bool, reason error) error {
	// Abandon waits for a renewal that may be hung, so the holders come first.
	if proven := s.stopHolders(); lost {
		s.host.Abandon(reason)
	} else if !proven {
		s.host.Abandon(errUnproven)
	}
	s.calls.Wait()

	s.space.fs.mu.Lock()
	holds := slices.Collect(maps.Values(s.holds))
	clear(s.holds)
	s.over = true
	s.space.fs.mu.Unlock()
	for _, h := range holds {
		// Leaving frees what this cannot, and so does expiry.
		_ = h.lease.Release()
	}
	if s.guard != nil {
		s.guard.Dismiss()
	}
	err := s.board.Close()
	if lost {
		return err
	}
	if err := s.host.Leave(); err != nil {
		return fmt.Errorf("lockspace %q was not left cleanly, so its leases and host ID stay taken until they expire: %w", s.space.name, err)
	}
	s.space.log.Info("left")
	return err
}

// stopHolders returns when no holder is left, and reports whether the kernel
// has confirmed that every holding descriptor is closed.
func (s *session) stopHolders() bool {
	conn := s.space.fs.conn
	// An unmount can swallow the RELEASE of a file that was closed just before.
	if closed := s.openHolds() == 0 || s.disconnected() && conn.Unmounted(unmountLag); closed && !s.board.Stopping() {
		return true
	}
	s.board.StopHolders(guard.Stop{
		Terminate: s.board.KillBy(guard.Now() + s.postHealth().FenceTimeout/2),
		Report:    func(step string, holders []string) { s.space.log.Warn(step, "holders", holders) },
		Settled: func() bool {
			if health := s.postHealth(); health.Err != nil {
				s.board.KillBy(guard.Now() + health.Grace)
			}
			return s.openHolds() == 0 || s.disconnected()
		},
	})
	return s.openHolds() == 0 || conn.Detach() == nil && conn.Unmounted(unmountLag)
}

func (s *session) disconnected() bool {
	select {
	case <-s.space.fs.conn.Done():
		return true
	default:
		return false
	}
}

func (s *session) openHolds() (count int) {
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	for _, h := range s.holds {
		if !h.closed {
			count++
		}
	}
	return count
}
