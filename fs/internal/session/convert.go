package session

import (
	"cmp"
	"context"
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
	err = g.lease.Downgrade()
	return cmp.Or(err, s.converted(g))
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
