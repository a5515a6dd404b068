package lease

import (
	"errors"
	"syscall"
	"testing"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
)

// The referee sees to it that a new holder's record is one that no majority could miss or outrank.

func TestNativeReleaseKeepsTheMarkOfAnUnfinishedCommit(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedWithout(2)
		r := s.create(a, "a")
		j := s.take(a, r)
		s.fail(a.daemon, s.blockWrites(areaOf(r), func(b nlayout.Block) bool { return b.Record.Size > 0 }).on(1, 2))
		s.want(j.lease.SetValue([]byte("value")) != nil, "a minority has committed")
		s.released(j)
		s.want(j.lease.Release() != nil, "a minority has released")
		a.daemon.crash()
		s.take(b, r)
	})
}

func TestNativeSlotsNextOwnerKeepsTheMarkOfAnUnfinishedCommit(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		r := s.create(a, "a")
		j := s.take(a, r)
		s.crashWithRecordOnFirstDisk(a, areaOf(r), func() error { return j.lease.SetValue([]byte("value")) })
		s.must(s.newAdmin().ls.Forget(background, a.daemon.number, nil))
		s.settle()
		b, c := s.joinedWithout(2), s.joinedWithout(2)
		s.want(b.own().Slot == a.own().Slot, "the slot has no next owner")
		claim := s.stall(b.daemon, s.claims(areaOf(r)).on(1))
		s.begin(b.daemon, func() error { _, err := b.Acquire(background, r, AcquireOptions{}); return err })
		claim.await()
		b.daemon.crash()
		s.take(c, r)
	})
}

func TestNativeDamageDoesNotHideAClaim(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		s.take(a, r)
		s.disks[0].Damage(s.BlockAt(areaOf(r), a.own().Slot), 1000)
		_, err := s.acquire(b, r, AcquireOptions{NoWait: true})
		s.wantErr(err, ErrDamaged)
	})
}

func TestNativePinOutlastsItsHost(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		s.must(a.Pin(background, r, AcquireOptions{}))
		a.daemon.crash()
		s.main.Sleep(2 * stormTTL)
		_, err := s.acquire(b, r, AcquireOptions{NoWait: true})
		_, held := errors.AsType[*HeldError](err)
		s.want(held, "a pinned lease was granted")
		_, err = b.Unpin(background, r, a.daemon.label)
		s.must(err)
		s.take(b, r)
	})
}

func TestNativeRunThatCrashesIsNotRepeatedInItsPeriod(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b, daily := s.joinedHost(), s.joinedHost(), AcquireOptions{OncePer: 24 * time.Hour}
		r := s.create(a, "a")
		_, err := s.acquire(a, r, daily)
		s.must(err)
		a.daemon.crash()
		s.main.Sleep(2 * stormTTL)
		_, err = s.acquire(b, r, daily)
		s.wantErr(err, ErrNotDue)
	})
}

func TestNativeClaimCountsOnlyTheDisksThatTookIt(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		r := s.create(a, "a")
		s.fail(a.daemon, s.claims(areaOf(r)).on(1, 2))
		_, err := s.acquire(a, r, AcquireOptions{NoWait: true})
		s.wantErr(err, syscall.EIO)
	})
}

// Nothing stops a pin's host, so a pause must not get it one beside the next holder.
func TestNativeUnpinDoesNotPassOverAPinThatMayYetLand(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		j := s.take(a, r)
		j.propose("value")
		s.must(j.lease.SetValue([]byte("value")))
		s.released(j)
		a.daemon.crash()
		late := s.delay(b.daemon, s.blockWrites(areaOf(r), func(b nlayout.Block) bool { return b.Record.Pins > 0 }), false)
		s.want(b.Pin(background, r, AcquireOptions{}) != nil, "it has pinned without its record")
		_, err := b.Unpin(background, r, "")
		s.want(err != nil, "it has unpinned while the record is in flight")
		late.lift()
		s.main.Sleep(stormTTL)
		removed, err := b.Unpin(background, r, "")
		s.want(removed && err == nil, "the pin was not there to remove")
	})
}

func TestNativePinFailsIfItsHostWasPausedInIt(t *testing.T) {
	isMark := func(b nlayout.Block) bool { return b.Mark != 0 }
	for _, such := range []func(nlayout.Block) bool{isMark, hasNewRecord} {
		tell(t, onThreeDisks, func(s *nativeStory) {
			a, b := s.joinedHost(), s.joinedHost()
			r := s.create(a, "a")
			write := s.stall(a.daemon, s.blockWrites(areaOf(r), such))
			pin := s.begin(a.daemon, func() error { return a.Pin(background, r, AcquireOptions{}) })
			write.await()
			s.stall(a.daemon, writesAt(s.HeartbeatAt(a.own().Slot)))
			renewals := s.stall(a.daemon, readsAt(0)).await()
			a.daemon.host.Pause(2 * stormTTL)
			j := s.take(b, r)
			s.main.Sleep(stormTTL + stormTTL/10)
			write.lift()
			renewals.lift()
			s.wantErr(pin(), ErrNotJoined)
			s.release(j)
			s.must(s.joinedHost().Pin(background, r, AcquireOptions{NoWait: true}))
		})
	}
}
