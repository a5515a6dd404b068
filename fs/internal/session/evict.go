package session

import "context"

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

// Request asks the exclusive holder of the file's resource, on any host, to stop. It
// returns that host's ID, or 0 if there is none.
func (f *File) Request(ctx context.Context, force bool) (hostID int, err error) {
	f.space.releases.settle(f.Name)
	err = f.space.withSession(ctx, func(_ context.Context, s *session) (err error) {
		hostID, err = s.host.Request(f.Resource(), force)
		return err
	})
	return hostID, err
}
