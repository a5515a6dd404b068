package fs

import (
	"context"
	"errors"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/lease"
)

const (
	// watchTick is how often the guard is told of renewals.
	watchTick = 100 * time.Millisecond
	// blockPoll is how often a release that is put off looks whether it may go ahead.
	blockPoll = 20 * time.Millisecond
	// unmountLag is how long after the end of a connection its unmount may show.
	unmountLag = 250 * time.Millisecond
)

var (
	errGuardActed = errors.New("the guard found the lease overdue and began to stop its holders")
	errUnproven   = errors.New("the FUSE connection ended with leases held, and a descriptor may still be open")
)

// session is one generation of membership, and the holds granted under it.
type session struct {
	*post
	host *lease.Host

	// ctx ends when the session grants no more. calls counts what still uses it.
	ctx   context.Context
	end   context.CancelCauseFunc
	calls sync.WaitGroup

	// holds are here until their leases are given up. Guarded by fs.mu.
	holds map[lease.Resource][]*hold
}

func newSession(p *post, host *lease.Host) *session {
	s := &session{post: p, host: host, holds: map[lease.Resource][]*hold{}}
	s.ctx, s.end = context.WithCancelCause(p.space.ctx)
	s.postHealth()
	if dog := p.space.fs.watchdog; dog != nil {
		p.space.fs.fed(dog.Feed()) // wdmd must know the deadline before the first grant
	}
	return s
}

func (s *session) timeLeft(h lease.HostHealth) time.Duration {
	return 8*s.space.ls.Info().IOTimeout - h.SinceRenewal
}

// run returns when the session is over and its holders are gone.
func (s *session) run() error {
	go s.observe()
	reason := s.watch()
	s.space.fs.mu.Lock()
	s.end(reason)
	s.space.fs.mu.Unlock()
	lost := reason != context.Cause(s.space.ctx)
	if s.space.retired() && s.countHolds((*hold).onBoard) > 0 {
		// Renewing there protects the holders no more, and must not put off the watchdog.
		lost = true
		s.host.Fail(reason)
	}
	if lost {
		s.space.tally.losses.Add(1)
		s.space.setState(failed, reason)
		s.space.log.Error("the lockspace has failed, and its leases are lost", "error", reason)
	}
	return s.finish(lost, reason)
}

// watch keeps the guard informed, until there is a reason to stop.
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
		select {
		case <-tick.C:
		case <-s.host.Context().Done():
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

func (s *session) postHealth() lease.HostHealth {
	now := shared.Now() // before the age is taken, so the deadline errs early
	health := s.host.Health()
	failAt := now + s.timeLeft(health)
	s.board.Renewed(failAt, health.FenceTimeout/2)
	if dog := s.space.fs.watchdog; dog != nil {
		dog.Protect(s.space.number, failAt+health.FenceTimeout)
	}
	return health
}

func (s *session) disconnected() bool {
	select {
	case <-s.space.fs.conn.Done():
		return true
	default:
		return false
	}
}

// allHolds needs fs.mu.
func (s *session) allHolds() (all []*hold) {
	for _, holds := range s.holds {
		all = append(all, holds...)
	}
	return all
}

func (s *session) countHolds(which func(*hold) bool) (count int) {
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	for _, h := range s.allHolds() {
		if which(h) {
			count++
		}
	}
	return count
}
