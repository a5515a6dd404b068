package session

import (
	"context"
	"time"
)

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
				s.log.Error("cannot release", "name", g.name(), "error", err)
			}
		}()
		return nil
	}, nil
}

// release needs mu.
func (s *session) release(g *grant) (giveUp func() error) {
	g.release()
	unlist(s.grants, g.lease.Resource(), g)
	names := []string{g.name()}
	if g.onDeleted != nil {
		names = append(names, removals, removals+g.name())
	}
	settled, onDeleted := s.releases.begin(names...), g.onDeleted
	s.calls.Add(1)
	return func() error {
		defer s.calls.Done()
		defer settled()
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
