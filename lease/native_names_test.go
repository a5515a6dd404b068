package lease

import (
	"fmt"
	"testing"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
)

// crashWithRecordOnFirstDisk cuts a commit short, so that only some majorities show it.
func (s *nativeStory) crashWithRecordOnFirstDisk(t *membership, a nlayout.Area, call func() error) {
	record := s.stall(t.daemon, s.records(a).on(1, 2))
	s.begin(t.daemon, call)
	record.await()
	t.daemon.crash()
}

func (s *nativeStory) joinedWithout(disk int) *membership {
	t := s.joinedHost()
	s.fail(t.daemon, callsOn(disk))
	return t
}

func TestNativeDeletionThatOneHostHasSeenHoldsForAll(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b, c := s.joinedHost(), s.joinedWithout(2), s.joinedWithout(0)
		r := s.create(c, "a")
		s.crashWithRecordOnFirstDisk(a, areaOf(r), func() error { return a.Delete(background, "a") })
		for _, host := range []*membership{b, c} {
			_, err := s.acquire(host, r, AcquireOptions{})
			s.wantErr(err, ErrNotFound)
		}
	})
}

func TestNativeNameThatIsHeldOutlastsUnfinishedSettling(t *testing.T) {
	tell(t, onThreeDisks, func(s *nativeStory) {
		a, b, c, d := s.joinedHost(), s.joinedWithout(2), s.joinedWithout(2), s.joinedWithout(0)
		s.crashWithRecordOnFirstDisk(a, s.Bucket(0), func() error { _, _, err := a.Create(background, "a"); return err })
		s.crashWithRecordOnFirstDisk(b, s.Bucket(0), func() error { _, _, err := b.Create(background, "b"); return err })
		r, err := c.daemon.ls.Lookup("a")
		s.must(err)
		s.take(c, r)
		s.want(s.create(d, "a") == r, "the name was made again under its holder")
	})
}

func TestNativeTokensRiseWhenANameMovesToAnotherArea(t *testing.T) {
	tell(t, onOneDisk, func(s *nativeStory) {
		a, b := s.joinedHost(), s.joinedHost()
		a.daemon.host.Skew = time.Hour
		old := s.take(a, s.create(b, "a"))
		s.release(old)
		s.history("a").removals++
		s.must(b.Delete(background, "a"))
		s.create(b, "b")
		now := s.take(b, s.create(b, "a"))
		s.want(areaOf(now.lease.Resource()) != areaOf(old.lease.Resource()), "it has the same area")
		s.want(now.lease.Token() > old.lease.Token(), "its token has gone back")
	})
}

func TestNativeCreateThatLandsAfterRmdirLeavesNoChild(t *testing.T) {
	shape := onOneDisk
	shape.Resources = nlayout.MaxWidth + 1
	tell(t, shape, func(s *nativeStory) {
		a, b, child := s.joinedHost(), s.joinedHost(), "d/0"
		for i := 1; s.BucketOf(child) == s.BucketOf("d"); i++ {
			child = fmt.Sprint("d/", i)
		}
		_, err := a.Mkdir(background, "d")
		s.must(err)
		record := s.delay(a.daemon, s.records(s.BucketOf(child)), false)
		s.begin(a.daemon, func() error { _, _, err := a.Create(background, child); return err })
		record.await()
		a.daemon.crash()
		s.must(b.Rmdir(background, "d"))
		record.lift()
		_, err = b.daemon.ls.Lookup(child)
		s.wantErr(err, ErrNotFound)
	})
}
