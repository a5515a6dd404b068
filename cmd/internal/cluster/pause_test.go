package cluster

import (
	"testing"
	"time"
)

func TestPausedHost(t *testing.T) {
	const limit = 2 * time.Second
	oneByOne(t, func(s *scene) {
		s.begin()
		old := s.a.hold()
		writer := s.a.start("exec 8<>mnt/jobs/.lvb/x && echo open && read -r && echo old >&8")
		if line, _ := writer.next(); line != "open" {
			s.Fatalf("opening the value block: %s", line)
		}
		s.together(s.a.pause)
		s.referee.excuse(old.hold) // nothing can stop it while it is paused
		successor := s.b.hold()
		s.b.setValue("x", "new")

		s.together(s.a.resume)
		resumed := time.Now()
		writer.tell("")
		probe := s.a.startProbe()
		s.expect(probe, 0, "a read after the pause")
		from := resumed
		if !nfs(s.storage) {
			from = probe.endedAt // the initiator may have had to log in again
		}
		s.eventually("the old holder ends, or outlasts its limit", func() bool {
			return closed(old.ended) || old.alive.Load().Sub(from) > limit
		})
		since := func(t time.Time) time.Duration { return max(0, t.Sub(resumed)).Round(10 * time.Millisecond) }
		if alive := *old.alive.Load(); alive.Sub(from) > limit {
			s.Errorf("the old holder still ran %v after the resume; a read had ended after %v", since(alive), since(probe.endedAt))
		} else {
			s.expect(old.job, killed, "the old holder")
			s.Logf("SIGKILL came %v to %v after the resume; a read had ended after %v", since(alive), since(old.endedAt), since(probe.endedAt))
		}

		s.await("the old host's write returns", writer.ended)
		if s.b.expectValue("x", "new"); s.Failed() {
			return
		}
		s.a.awaitRejoin()
		successor.handTo(s.a).release()
		s.a.expectValue("x", "new")
	})
}
