package session

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"maps"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

// session is one generation of membership, and the grants made under it.
type session struct {
	host     *lease.Host
	guard    fence.Guard
	conn     Connection
	releases *releaseTable
	log      *slog.Logger
	tick     time.Duration // how often the guard is told of renewals

	// ctx ends when the session grants no more. calls counts what still uses its host,
	// and evictions the holders that are being stopped on request.
	ctx       context.Context
	end       context.CancelCauseFunc
	calls     sync.WaitGroup
	evictions sync.WaitGroup

	mu     sync.Mutex                  // also guards the states of its grants
	grants map[lease.Resource][]*grant // until their leases are given up
}

func newSession(ctx context.Context, host *lease.Host, guard fence.Guard, conn Connection, releases *releaseTable, log *slog.Logger) *session {
	s := &session{host: host, guard: guard, conn: conn, releases: releases, log: log, grants: map[lease.Resource][]*grant{}}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.tick = fence.UpdatePeriod(host.Health().FenceTimeout)
	guard.Watch(host.Health)
	return s
}

// watch keeps the guard informed, until there is a reason to stop.
func (s *session) watch() error {
	tick := time.Tick(s.tick)
	for failing := false; ; {
		health := s.guard.Update()
		switch {
		case health.Err != nil:
			return health.Err
		case s.guard.Stopping():
			return errGuardActed
		case s.guard.Ready() == fence.ErrEmptied && s.count((*grant).inTable) == 0:
			return fence.ErrEmptied // the rejoin makes it again
		case health.Failing && !failing:
			s.log.Warn("cannot renew; holders will be stopped unless the storage comes back",
				"within", health.FailsIn.Truncate(10*time.Millisecond), "error", health.Trouble)
		case failing && !health.Failing:
			s.log.Info("renewing again")
		}
		failing = health.Failing
		select {
		case <-tick:
		case <-s.host.Context().Done():
		case <-s.ctx.Done():
			return context.Cause(s.ctx)
		}
	}
}

// stop ends granting and releasing. Because of the lock, no call or eviction begins after it.
func (s *session) stop(reason error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.end(reason)
}

// enter counts a call, unless the session has stopped.
func (s *session) enter() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	err := context.Cause(s.ctx)
	if err == nil {
		s.calls.Add(1)
	}
	return err
}

// stopped returns, under mu, why no lease may be granted or released now.
func (s *session) stopped() error {
	if err := context.Cause(s.ctx); err != nil {
		return err
	}
	if s.guard.Stopping() {
		return errGuardActed
	}
	return s.host.Health().Err
}

// mayGrant returns, under mu, why a holder could not be protected now.
func (s *session) mayGrant() error { return cmp.Or(s.stopped(), s.guard.Ready()) }

// admit makes a pending grant held. After an error its lease has no holder, and is
// the caller's to release.
func (s *session) admit(g *grant, l *lease.Lease, enter func() (fence.Entry, error)) error {
	// The entry comes first: either whoever stops the holders sees it, or we see them.
	entry, err := enter()
	if err != nil {
		return err
	}
	s.mu.Lock()
	if err = s.mayGrant(); err == nil {
		g.hold(l, entry)
		s.grants[l.Resource()] = append(s.grants[l.Resource()], g)
		s.heed(g)
	}
	s.mu.Unlock()
	if err != nil {
		entry.Withdraw()
	}
	return err
}

// answered notes that the taker has its reply.
func (s *session) answered(g *grant) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.inTable() {
		g.entry.Answered()
	}
}

// allGrants needs mu.
func (s *session) allGrants() []*grant {
	return slices.Concat(slices.Collect(maps.Values(s.grants))...)
}

// is asks a question about a grant's state.
func (s *session) is(g *grant, question func(*grant) bool) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return question(g)
}

func (s *session) count(which func(*grant) bool) int {
	s.mu.Lock()
	defer s.mu.Unlock()
	return len(slices.DeleteFunc(s.allGrants(), func(g *grant) bool { return !which(g) }))
}

// unmountLag is how long after the end of a connection its unmount may show.
const unmountLag = 250 * time.Millisecond

var errUnproven = errors.New("the FUSE connection ended with leases held, and a descriptor may still be open")

// finish follows stop. It stops the holders, and only then gives up their leases.
// loss is why those are lost, or nil if the host is to leave.
func (s *session) finish(loss error) {
	stopUpdating := s.keepUpdating()
	proven := s.stopHolders(loss != nil)
	// That empties the table, even of grants whose close never came, and so lets the guard finish too.
	s.mu.Lock()
	for _, g := range s.allGrants() {
		g.park()
	}
	s.mu.Unlock()
	s.evictions.Wait()
	// Other lockspaces may not have finished with the jobs that held leases here.
	for s.count((*grant).blocked) > 0 {
		time.Sleep(blockPoll)
	}
	stopUpdating()
	s.guard.HoldersGone()
	// Abandon waits for a renewal that may be hung, so the holders come first.
	if loss != nil || !proven {
		s.host.Abandon(cmp.Or(loss, errUnproven))
	}
	s.calls.Wait()

	s.mu.Lock()
	grants := s.allGrants()
	for _, g := range grants {
		g.release()
	}
	clear(s.grants)
	s.mu.Unlock()
	for _, g := range grants {
		if s.guard.Stopping() {
			g.lease.Revoke(context.Cause(s.ctx))
		}
		_ = g.lease.Release() // leaving frees what this cannot, and so does expiry
	}
}

// stopHolders returns when no holder is left, and reports whether the kernel
// has confirmed that every holding descriptor is closed.
func (s *session) stopHolders(lost bool) bool {
	connected := func() bool { return s.conn.Context().Err() == nil }
	// An unmount can swallow the RELEASE of a file that was closed just before.
	closed := s.count((*grant).inTable) == 0 || !connected() && s.conn.Unmounted(unmountLag)
	if closed && !s.guard.Stopping() && s.count((*grant).blocked) == 0 {
		return true
	}
	s.guard.StopHolders(lost, connected)
	return s.count((*grant).open) == 0 || s.conn.Detach() == nil && s.conn.Unmounted(unmountLag)
}

// keepUpdating takes over from watch while holders are stopped, whose scans may be slow.
func (s *session) keepUpdating() (stop func()) {
	stopped := make(chan struct{})
	go func() {
		for {
			s.guard.Update()
			select {
			case stopped <- struct{}{}:
				return
			case <-time.After(s.tick):
			}
		}
	}()
	return func() { <-stopped }
}
