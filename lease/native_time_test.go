package lease

import (
	"context"
	"errors"
	"testing"
	"time"
)

func TestNativeLeaseEndsAfter8TWithoutARenewal(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a := s.joinedHost()
		j := s.take(a, s.create(a, "a"))
		s.fail(a.daemon, callsOn(0, 1))
		s.main.Sleep(a.daemon.timeouts.Fail() * 9 / 10)
		s.must(j.lease.Context().Err())
		s.main.Sleep(a.daemon.timeouts.Fail() * 2 / 10)
		s.wantErr(context.Cause(j.lease.Context()), ErrNotJoined)
	})
}

func TestNativeHostIsNotDeadForSilenceOnAMinority(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b := s.joinedHost(), s.mounted(longTTL).join(nil)
		r := s.create(a, "a")
		s.take(a, r)
		s.fail(a.daemon, callsOn(2))
		cut := s.fail(b.daemon, callsOn(0, 1))
		s.main.Sleep(3 * stormTTL)
		cut.lift()
		s.main.Sleep(stormTTL)
		_, err := s.acquire(b, r, AcquireOptions{NoWait: true})
		_, held := errors.AsType[*HeldError](err)
		s.want(held, "the holder was taken for dead")
	})
}

func TestNativeClaimIsNotGrantedAfterItsHostWasTakenForDead(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		claim := s.stall(a.daemon, s.claims(areaOf(r)))
		granted := s.begin(a.daemon, func() error { _, err := a.Acquire(background, r, AcquireOptions{}); return err })
		claim.await()
		lastRead := s.stall(a.daemon, readsAt(0))
		claim.lift()
		a.daemon.host.Pause(2 * stormTTL)
		s.take(b, r)
		lastRead.lift()
		s.wantErr(granted(), ErrNotJoined)
	})
}

func TestNativeCommitFailsIfItsHostWasTakenForDead(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		j, record := s.take(a, r), s.delay(a.daemon, s.records(areaOf(r)), false)
		committed := s.begin(a.daemon, func() error { return j.lease.SetValue([]byte("too late")) })
		record.await()
		a.daemon.host.Freeze(2 * stormTTL)
		s.take(b, r)
		record.lift()
		s.wantErr(committed(), ErrNotJoined)
	})
}

func TestNativeHolderThatGoesDuringAScanMayHaveCommitted(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		r := s.create(a, "a")
		s.release(s.take(b, r))
		b.daemon.host.Skew = time.Hour // for the higher ballot
		claim := s.stall(b.daemon, s.claims(areaOf(r)))
		granted := s.begin(b.daemon, func() error { _, err := b.Acquire(background, r, AcquireOptions{}); return err })
		claim.await()
		end := s.stall(a.daemon, s.records(areaOf(r)))
		deleted := s.begin(a.daemon, func() error { return a.Delete(background, "a") })
		end.await()
		heartbeats := s.stall(b.daemon, readsAt(0))
		claim.lift()
		end.lift()
		s.must(deleted())
		s.must(a.Leave())
		heartbeats.lift()
		s.wantErr(granted(), ErrNotFound)
	})
}
