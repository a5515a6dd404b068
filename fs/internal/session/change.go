package session

import (
	"cmp"
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/lists"
	"github.com/leasefs/leasefs/lease"
)

// downgrade lets other hosts in, so like a release it is refused while the
// holders are being stopped.
func (s *session) downgrade(g *grant) error {
	g.value.mu.Lock()
	defer g.value.mu.Unlock()
	s.mu.Lock()
	err := s.stopped()
	if err == nil && g.blocked() {
		err = errBlocked
	}
	if err == nil {
		g.mode = Shared
		s.calls.Add(1)
	}
	s.mu.Unlock()
	if err != nil {
		return err
	}
	defer s.calls.Done()
	// After an error the caller would go on as the only holder, so none is given once it is not.
	err = g.lease.Downgrade()
	if stopped := s.converted(g); g.lease.Token() != 0 {
		return cmp.Or(err, stopped)
	} else if err != nil {
		s.log.Warn("cannot tell other hosts yet that the lease is shared", "name", g.name, "error", err)
	}
	return nil
}

// upgrade is for a call that has entered the session.
func (s *session) upgrade(ctx context.Context, g *grant) error {
	s.mu.Lock()
	err := s.mayGrant()
	g.request = noRequest // that was for an earlier exclusive spell
	s.mu.Unlock()
	if err != nil {
		return err
	}
	if err := g.lease.Upgrade(ctx); err != nil {
		return err
	}
	return s.converted(g)
}

// converted records the mode that a conversion ended in, and returns why the
// grant must not be relied on, if the session has begun to stop meanwhile.
func (s *session) converted(g *grant) error {
	mode := Exclusive
	if g.lease.Token() == 0 {
		mode = Shared
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g.mode = mode
	s.heed(g)
	return s.stopped()
}

// requested takes a request from some host, which may come while the grant is pending.
func (s *session) requested(g *grant, force bool) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if g.request = max(g.request, stopRequest); force {
		g.request = killRequest
	}
	s.heed(g)
}

// heed begins, under mu, to stop the holders if that has been asked for and can be
// done. Until they have exited, the release is blocked.
func (s *session) heed(g *grant) {
	if g.request == noRequest || s.stopped() != nil || !g.evict() {
		return
	}
	s.evictions.Go(func() {
		g.entry.Evict(func() bool { return s.is(g, func(g *grant) bool { return g.request == killRequest }) })
		s.mu.Lock()
		defer s.mu.Unlock()
		g.evicted()
	})
}

// blockPoll is how often a release that is put off looks whether it may go ahead.
const blockPoll = 20 * time.Millisecond

// While holders are being stopped a release is refused or put off, since their
// descendants may outlive the descriptor. Nothing here blocks: the caller gets what
// gives the lease up, and must run it.

// close ends a grant whose descriptor was closed. It returns nil if that is left to finish.
func (s *session) close(g *grant) (giveUp func() error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch running := s.stopped() == nil; {
	case running && g.blocked():
		return s.putOff(g)
	case running:
		return s.release(g)
	case g.inTable():
		g.linger() // the loss may be why it was closed, and its holders are still to be stopped
	}
	return nil
}

// unlock ends a grant whose descriptor stays open. After an error it still holds.
func (s *session) unlock(g *grant) (giveUp func() error, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	switch err := s.stopped(); {
	case err != nil:
		return nil, err
	case !g.blocked():
		return s.release(g), nil
	case len(s.grants[g.lease.Resource()]) == 1:
		return nil, errBlocked
	}
	// The block may be another sharer's, who keeps other hosts out in any case.
	later := s.putOff(g)
	return func() error {
		go func() {
			if err := later(); err != nil {
				s.log.Error("cannot release", "name", g.name, "error", err)
			}
		}()
		return nil
	}, nil
}

// release needs mu.
func (s *session) release(g *grant) (giveUp func() error) {
	g.release()
	lists.Remove(s.grants, g.lease.Resource(), g)
	if g.request != noRequest {
		g.lease.Revoke(lease.ErrRequested)
	}
	names := []string{g.name}
	if g.onDeleted != nil {
		names = append(names, removals, removals+g.name)
	}
	settled, onDeleted := s.releases.begin(names...), g.onDeleted
	s.calls.Add(1)
	return func() error {
		defer s.calls.Done()
		defer settled()
		s.logReleased(g)
		if onDeleted == nil {
			return g.lease.Release()
		}
		defer onDeleted()
		ctx, cancel := LimitIndexWait(context.Background())
		defer cancel()
		return g.lease.Delete(ctx)
	}
}

// putOff makes the grant linger, under mu, until its job has been stopped. A session
// that stops first sees to it.
func (s *session) putOff(g *grant) (giveUp func() error) {
	g.linger()
	s.calls.Add(1) // it uses the guard
	return func() error {
		defer s.calls.Done()
		for ; s.is(g, (*grant).blocked); time.Sleep(blockPoll) {
			if s.ctx.Err() != nil {
				return nil
			}
		}
		if giveUp := s.close(g); giveUp != nil {
			return giveUp()
		}
		return nil
	}
}

// indexPatience limits a change to the index. The kernel keeps a directory locked
// meanwhile, so that look-ups and listings there hang beyond the reach of signals.
const indexPatience = 10 * time.Second

var errIndexBusy = fmt.Errorf("gave up after %v; a host may have died while changing the index, so try again after its timeout", indexPatience)

// LimitIndexWait is for a call that changes the index while a directory is locked.
func LimitIndexWait(ctx context.Context) (context.Context, context.CancelFunc) {
	return context.WithTimeoutCause(ctx, indexPatience, errIndexBusy)
}
