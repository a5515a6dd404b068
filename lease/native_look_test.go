package lease

import (
	"context"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// The two disks that answer first are one that missed the release, and one that is blank.
func TestWipedDiskKeepsNobodyWaiting(t *testing.T) {
	for _, deleted := range []bool{false, true} {
		tell(t, onThreeDisks, func(s *nativeStory) {
			a, b := s.mounted(longTTL).join(nil), s.mounted(longTTL).join(nil)
			r := s.create(a, "a")
			s.release(s.take(b, r))
			j := s.take(a, r)
			s.settle()
			away := s.fail(a.daemon, callsOn(1))
			if s.release(j); deleted {
				s.must(a.Delete(background, "a"))
			}
			away.lift()
			s.main.Sleep(3 * time.Second)
			s.disks[0].Wipe()
			s.on(b.daemon, callsOn(2), func(*link, sim.IO) sim.Fate { return sim.Fate{Delay: 2 * time.Millisecond} })
			s.main.Sleep(20 * time.Second)

			ctx, cancel := context.WithCancel(background)
			defer cancel()
			err := context.DeadlineExceeded
			s.begin(b.daemon, func() error { _, err = b.Acquire(ctx, r, AcquireOptions{}); return nil })
			if s.main.Sleep(time.Second); deleted {
				s.wantErr(err, ErrNotFound)
			} else {
				s.must(err)
			}
		})
	}
}

func TestTryIsNotRefusedForAHolderThatItsMachineHasListedAsDead(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		m := s.addMachine()
		m.timeouts, m.skew, m.stopsOrphans = delta.ForTTL(longTTL), 0, true
		a, b := s.mountedOn(m).join(nil), s.mounted(longTTL).join(nil)
		r := s.create(a, "a")
		s.release(s.take(b, r))
		s.released(s.take(a, r))
		a.daemon.crash()
		s.mountedOn(m).join(nil)
		_, err := b.Acquire(background, r, AcquireOptions{NoWait: true})
		s.must(err)
	})
}
