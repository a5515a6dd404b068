package session

import (
	"cmp"
	"errors"
	"time"
)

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
			case <-time.After(watchTick):
			}
		}
	}()
	return func() { <-stopped }
}
