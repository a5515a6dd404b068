package lease

import (
	"testing"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// knockReads are a joiner's first calls on the first slot.
func (s *nativeStory) knockReads() calls {
	return func(_ int, io sim.IO) bool {
		return !io.Write && io.Offset == s.KnockAt(0) && len(io.Bytes) == s.SectorSize
	}
}

// raceForFirstSlot has two hosts pick it. One gets as far as its heartbeat; then
// the late write lands; then the other tries.
func (s *nativeStory) raceForFirstSlot(b, c *daemon, late *trap) {
	first, second, beat := s.stall(b, s.knockReads()), s.stall(c, s.knockReads()), s.stall(b, writesAt(s.HeartbeatAt(0)))
	joinedB, joinedC := s.beginJoin(b), s.beginJoin(c)
	first.await()
	second.await()
	first.lift()
	late.lift()
	second.lift()
	beat.lift()
	s.must(joinedB())
	s.must(joinedC())
	s.want(b.membership.own() != c.membership.own(), "both have one slot")
}

func TestNativeDoorThatOpensTwiceLetsOneHostIn(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b, c := s.joinedHost(), s.mounted(stormTTL), s.mounted(stormTTL)
		repeat := s.delay(a.daemon, writesAt(s.DoorAt(0)).on(2), true)
		s.begin(a.daemon, a.Leave)
		repeat.await()
		// They meet only on the disk whose door opens again.
		for i, d := range []*daemon{b, c} {
			s.fail(d, writesAt(s.KnockAt(0)).on(i))
			s.on(d, readsAt(s.KnockAt(0)).on(2), func(*link, sim.IO) sim.Fate { return sim.Fate{Delay: time.Millisecond} })
		}
		s.raceForFirstSlot(b, c, repeat)
	})
}

func TestNativeOpeningThatLandsAfterForgetLetsNobodyIn(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a := s.joinedHost()
		opening := s.delay(a.daemon, writesAt(s.DoorAt(0)), false)
		s.begin(a.daemon, a.Leave)
		opening.await()
		a.daemon.crash()
		s.must(s.newAdmin().ls.Forget(background, a.daemon.number, nil))
		s.raceForFirstSlot(s.mounted(stormTTL), s.mounted(stormTTL), opening)
	})
}

func TestNativeSlotThatOpenedWhileADiskWasAwayIsUsedAgain(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b := s.joinedHost(), s.mounted(stormTTL)
		s.fail(a.daemon, callsOn(0))
		s.must(a.Leave())
		s.on(b, callsOn(2), func(*link, sim.IO) sim.Fate { return sim.Fate{Delay: 10 * time.Millisecond} })
		s.want(b.join(nil).own().Slot == 0, "the slot is taken for shut")
	})
}

func TestNativeSlotOpensOnADiskThatHasJustComeBack(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		away := s.fail(a.daemon, callsOn(0)).await()
		close(away.lifted)
		s.on(a.daemon, callsOn(0), func(*link, sim.IO) sim.Fate { return sim.Fate{Delay: 10 * time.Millisecond} })
		s.must(a.Leave())
		s.want(s.doorOn(0, 0).Open, "its door there stays shut")
	})
}

func TestNativeForgetSparesALiveHost(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a := s.joinedHost()
		j := s.take(a, s.create(a, "a"))
		s.wantErr(s.newAdmin().ls.Forget(background, a.daemon.number, nil), ErrNoHostID)
		s.release(j)
	})
}

func TestNativeJoinerGivesUpASlotThatWasFreedMeanwhile(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a := s.mounted(longTTL)
		shut := s.stall(a, writesAt(s.DoorAt(0)))
		joined := s.beginJoin(a)
		shut.await()
		won := s.stall(a, readsAt(s.BlockAt(nlayout.SettingsArea, 0)))
		shut.lift()
		won.await()
		s.must(s.newAdmin().ls.Forget(background, a.number, nil))
		won.lift()
		s.must(joined())
		s.want(!s.doorOn(0, a.membership.own().Slot).Open, "it has joined in a slot that is open")
	})
}

func TestNativeForgetGivesUpIfAJoinerGetsIn(t *testing.T) {
	for _, heartbeatShows := range []bool{false, true} {
		tell(t, onOneDisk, func(s *nativeStory) {
			a, loser, admin := s.mounted(longTTL), s.mounted(stormTTL), s.newAdmin()
			picked, loserShuts := s.stall(a, s.knockReads()), s.stall(loser, writesAt(s.DoorAt(0)))
			shut, beat := s.stall(a, writesAt(s.DoorAt(0))), s.stall(a, writesAt(s.HeartbeatAt(0)))
			s.beginJoin(a)
			picked.await()
			s.beginJoin(loser)
			loserShuts.await()
			picked.lift()
			s.stall(loser, s.knockReads())
			loserShuts.lift()
			if shut.await(); heartbeatShows {
				shut.lift() // so that the door keeps forget's nonce
			}
			floor := s.stall(admin, s.records(nlayout.SettingsArea))
			forgot := s.begin(admin, func() error { return admin.ls.Forget(background, a.number, nil) })
			if floor.await(); heartbeatShows {
				beat.lift()
			} else {
				shut.lift()
			}
			floor.lift()
			s.want(forgot() != nil && !s.doorOn(0, 0).Open, "forget has opened a slot that a joiner has won")
		})
	}
}

func TestNativeSlotIsFreedOnlyWellAfterAReboot(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, _ := s.joinedHost(), s.joinedHost()
		renewal := s.delay(a.daemon, allWrites, false).await()
		s.main.Sleep(2 * stormTTL) // the other lists it as dead
		a.daemon.kernel.Reboot()
		a.daemon.crash()
		s.mountedOn(a.daemon.nativeMachine).join(nil)
		s.main.Sleep(stormTTL * 9 / 10)
		s.want(!s.doorOn(0, 0).Open, "the slot is open while a write from before the reboot may land")
		renewal.lift()
		s.main.Sleep(2 * stormTTL)
		s.want(s.doorOn(0, 0).Open, "the slot is never freed")
	})
}

func TestNativeMachineDoesNotFreeASlotThatItHadBegunToOpen(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.mounted(longTTL)
		s.must(a.Leave())
		beat := s.delay(b, writesAt(s.HeartbeatAt(0)), false)
		s.beginJoin(b)
		beat.await()
		s.mountedOn(a.daemon.nativeMachine).join(nil)
		s.main.Sleep(stormTTL)
		s.want(!s.doorOn(0, 0).Open, "a slot that a joiner has won is open")
	})
}
