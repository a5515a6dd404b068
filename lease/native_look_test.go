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

func TestNativeLookUpOfAKnownNameIsOneReadYetSeesEachChange(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		first := s.create(a, "a")
		reads := 0
		s.on(a.daemon, allCalls, func(*link, sim.IO) sim.Fate { reads++; return sim.Fate{} })
		r, err := a.daemon.ls.Lookup("a")
		s.want(r == first && err == nil && reads == 1, "the look-up failed, or took more than one read")

		s.must(b.Delete(background, "a"))
		second := s.create(b, "a")
		r, err = a.daemon.ls.Lookup("a")
		s.want(r == second && err == nil, "the look-up gave the deleted resource")
		s.must(b.Delete(background, "a"))
		_, err = a.daemon.ls.Lookup("a")
		s.wantErr(err, ErrNotFound)
	})
}

// It has no renewals, which would tell it.
func TestNativeReaderSeesABadLabelInItsLookUpsWithinASecond(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		s.create(s.joinedHost(), "a")
		reader := s.mounted(stormTTL)
		_, err := reader.ls.Lookup("a")
		s.must(err)
		s.disks[0].Damage(0, 1000)
		s.main.Sleep(time.Second * 11 / 10) // its clock may be slow
		_, err = reader.ls.Lookup("a")
		s.want(err != nil, "the look-up succeeded")
	})
}
