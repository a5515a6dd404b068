package lease

import (
	"context"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestNativeClaimDoesNotCountADiskThatWasReplacedMeanwhile(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		r := s.create(a, "a")
		slow, failing := s.stall(a.daemon, s.claims(areaOf(r)).on(1)), s.fail(a.daemon, s.claims(areaOf(r)).on(2))
		granted := s.begin(a.daemon, func() error { _, err := s.acquire(a, r, AcquireOptions{}); return err })
		slow.await()
		s.replaceFirstDisk(s.newAdmin())
		failing.lift()
		slow.lift()
		s.must(granted())
	})
}

func TestNativeJoinerDoesNotCountADiskThatWasReplacedMeanwhile(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		b := s.mounted(longTTL)
		s.fail(b, writesAt(s.KnockAt(0)).on(2))
		slow := s.stall(b, s.knockReads().on(1))
		joinedB := s.beginJoin(b)
		slow.await()
		s.replaceFirstDisk(s.newAdmin())
		c := s.mounted(stormTTL)
		s.fail(c, writesAt(s.KnockAt(0)).on(1))
		beat := s.stall(c, writesAt(s.HeartbeatAt(0)))
		joinedC := s.beginJoin(c)
		beat.await()
		slow.lift()
		beat.lift()
		s.must(joinedB())
		s.must(joinedC())
		s.want(b.membership.own() != c.membership.own(), "both have one slot")
	})
}

// Replace cannot wait for a host whose heartbeat it has not seen.
func TestNativeJoinerLearnsOfAReplacementThatMissedIt(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		b := s.mounted(longTTL)
		s.fail(b, writesAt(s.KnockAt(0)).on(2))
		beat := s.stall(b, writesAt(s.HeartbeatAt(0)))
		joined := s.beginJoin(b)
		beat.await()
		s.replaceFirstDisk(s.newAdmin())
		s.want(!s.doorOn(s.places[0], 0).Open, "the slot that it has won is open on a majority")
		beat.lift()
		s.must(joined())
		s.want(b.ls.Disks()[0].Path == diskPath(s.places[0]), "it has joined with the old disk")
	})
}

func TestNativeNewDiskHasWhatOnlyOneOtherHad(t *testing.T) {
	for _, recordIsLate := range []bool{false, true} {
		tell(t, onThreeDisks, func(s *nativeStory) {
			d := s.mounted(stormTTL)
			s.fail(d, calls(allWrites).on(2))
			a := d.join(nil)
			r := s.create(a, "a")
			j, record := s.take(a, r), s.delay(d, s.records(areaOf(r)), false)
			j.propose("value")
			s.begin(d, func() error { return j.lease.SetValue([]byte("value")) })
			record.await()
			if d.crash(); !recordIsLate {
				record.lift()
			}
			if s.replaceFirstDisk(s.newAdmin()); recordIsLate {
				record.lift()
			}
			s.disks[1].Wipe()
			c := s.joinedHost()
			s.take(c, r)
			value, err := c.daemon.ls.Value(r)
			s.must(err)
			s.want(string(value) == "value", "the value is lost")
			s.want(c.format.(*native.Host).Set.Peer(a.own().Slot).Owner() == a.own(), "the heartbeat is lost")
		})
	}
}

func TestNativeReplaceLeavesNoHostWithOneDisk(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		j, cut := s.take(a, s.create(a, "a")), s.fail(a.daemon, callsOn(2))
		s.main.Sleep(stormTTL)
		s.want(!s.newAdmin().replace(0, s.addDisk(nil)), "a disk that the host needs was replaced")
		s.main.Sleep(stormTTL)
		s.must(context.Cause(j.lease.Context()))
		cut.lift()
		s.replaceFirstDisk(s.newAdmin())
	})
}

func TestNativeClearingThatLandsAfterAnotherReplaceHidesNoClaim(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, first := s.joinedHost(), s.newAdmin()
		r := s.create(a, "a")
		s.fail(a.daemon, s.claims(areaOf(r)).on(2))
		s.take(a, r)
		clearing := s.delay(first, func(_ int, io sim.IO) bool {
			return io.Write && io.Offset >= s.BlockAt(0, 0) && len(io.Bytes) > s.SectorSize
		}, false)
		first.host.Go(func() { first.replace(0, 0) })
		clearing.await()
		first.crash()
		s.want(s.newAdmin().replace(0, 0), "the disk was not replaced")
		clearing.lift()
		s.checkAllOnMajority()
	})
}

func TestNativeRestoredDiskIsOutForLaterHostsToo(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		s.joinedHost()
		restore := s.disks[0].Copy()
		s.main.Sleep(stormTTL)
		restore()
		s.main.Sleep(stormTTL)
		s.wantErr(s.mounted(stormTTL).ls.Disks()[0].Problem, store.ErrOut)
	})
}

func TestNativeRestoreOfAllStopsHoldersAndPutsOffGrants(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r, other := s.create(a, "a"), s.create(b, "b")
		restore := s.disks[0].Copy()
		s.main.Sleep(stormTTL)
		s.take(a, r)
		j := s.take(b, other)
		s.fail(a.daemon, allCalls) // so it cannot tell
		restore()
		s.epoch++
		s.main.Sleep(b.daemon.timeouts.Period() * 11 / 10)
		s.wantErr(context.Cause(j.lease.Context()), ErrNotJoined)
		s.want(b.Health().Grace == 0, "its holders have time left")
		s.released(j)
		_ = j.lease.Release() // which fails with the membership
		s.take(b.daemon.join(b), r)
	})
}
