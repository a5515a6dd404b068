package fs

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
)

// finish stops the holders, and only then gives up their leases and the host ID.
func (s *session) finish(lost bool, reason error) error {
	stopPosting := s.keepPosting()
	proven := s.stopHolders(lost)
	s.takeDown()
	// Other lockspaces may not have finished with the jobs that held leases here.
	for s.countHolds((*hold).blocked) > 0 {
		time.Sleep(blockPoll)
	}
	stopPosting()
	if dog := s.space.fs.watchdog; dog != nil {
		dog.Clear(s.space.number)
	}
	// Abandon waits for a renewal that may be hung, so the holders come first.
	if lost {
		s.host.Abandon(reason)
	} else if !proven {
		s.host.Abandon(errUnproven)
	}
	s.calls.Wait()

	s.space.fs.mu.Lock()
	holds := s.allHolds()
	clear(s.holds)
	s.space.fs.mu.Unlock()
	for _, h := range holds {
		// Leaving frees what this cannot, and so does expiry.
		_ = h.lease.Release()
	}
	if lost {
		return nil
	}
	if err := s.host.Leave(); err != nil {
		return fmt.Errorf("lockspace %q was not left cleanly, so its leases and host ID stay taken until they expire: %w", s.space.name, err)
	}
	s.space.log.Info("left")
	return nil
}

// stopHolders returns when no holder is left, and reports whether the kernel
// has confirmed that every holding descriptor is closed.
func (s *session) stopHolders(lost bool) bool {
	conn := s.space.fs.conn
	// An unmount can swallow the RELEASE of a file that was closed just before.
	closed := s.countHolds((*hold).onBoard) == 0 || s.disconnected() && conn.Unmounted(unmountLag)
	if closed && !s.board.Stopping() && s.countHolds((*hold).blocked) == 0 {
		return true
	}
	cause := holders.Unmount
	if lost {
		cause = holders.Storage
	}
	first := s.board.Begin(cause)
	s.hasten()
	// With this context it cannot fail.
	_ = s.board.StopHolders(context.Background(), guard.Stop{
		Terminate: first, Log: s.space.log,
		Tended: func() bool { return !s.disconnected() },
	})
	return s.countHolds((*hold).open) == 0 || conn.Detach() == nil && conn.Unmounted(unmountLag)
}

// takeDown empties the board of holds whose close never came, and so lets the
// guard finish too.
func (s *session) takeDown() {
	s.space.fs.mu.Lock()
	defer s.space.fs.mu.Unlock()
	for _, h := range s.allHolds() {
		h.close()
	}
}

// keepPosting does watch's posting while holders are stopped, whose scans may be slow.
func (s *session) keepPosting() (stop func()) {
	ctx, cancel := context.WithCancel(context.Background())
	var posting sync.WaitGroup
	posting.Go(func() {
		for ctx.Err() == nil {
			s.hasten()
			select {
			case <-ctx.Done():
			case <-time.After(watchTick):
			}
		}
	})
	return func() {
		cancel()
		posting.Wait()
	}
}

// hasten posts, and cuts the holders' grace to what a host that has failed has left.
func (s *session) hasten() {
	if health := s.postHealth(); health.Err != nil && s.board.Stopping() {
		s.board.KillWithin(health.Grace)
	}
}
