package cluster

import "testing"

func TestServerRestart(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) {
		s.begin()
		old := s.a.hold()
		s.a.setValue("x", "before")
		s.together(func() error { site.server.powerOff(); return nil })
		// A boot may or may not outlast 8T. This makes every run the same.
		s.expect(old.job, killed, "the holder")
		s.b.awaitFailure()
		s.together(site.powerOn)
		s.a.awaitRejoin()
		s.b.awaitRejoin()
		successor := s.b.hold()
		s.b.expectValue("x", "before")
		successor.handTo(s.a).release()
		s.check()
	})
}

func TestResetHost(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) {
		s.begin()
		s.a.hold()
		waiter := s.b.queue()
		s.together(func() error { return site.reset(s.a.guest) })
		waiter.awaitGrant()
		s.mount(s.path, s.a)
		waiter.handTo(s.a).release()
	})
}

func TestSilentHostIsForgotten(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) {
		s.format()
		s.mount(s.path, s.a)
		s.a.hold()
		s.together(func() error { s.a.powerOff(); return nil })
		if isNative() { // where an ID is only a label
			s.mount(s.path, s.b)
			s.expect(s.b.watch(".hosts/1", `$page == *"state dead"*`), 0, "the wait for its death")
			s.b.run("leasefs forget %s 1", s.path)
			s.expect(s.b.watch(".hosts/1", `$page == *"state free"*`), 0, "the wait for its slot")
		} else {
			s.expect(s.b.startMount("--host-id 1 "+s.path), 69, "a mount with a silent machine's host ID")
			s.b.run("leasefs forget %s 1", s.path)
			s.mount("--host-id 1 "+s.path, s.b)
		}
		s.b.hold().release()
	})
}
