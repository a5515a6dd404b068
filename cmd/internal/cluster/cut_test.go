package cluster

import "testing"

func TestCutLink(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) {
		s.begin()
		old := s.a.hold()
		s.a.cut()
		successor := s.b.hold()
		old.expectKilled()
		s.a.reconnect()
		s.a.awaitRejoin()
		successor.handTo(s.a).release()
	})
}

func TestLateIndexWrite(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) { lateIndexWrite(s, daemonLives) })
}

func TestLateIndexWriteOfKilledDaemon(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) { lateIndexWrite(s, daemonIsKilled) })
}

func TestLateValueWrite(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) { lateValueWrite(s, daemonLives) })
}

func TestLateValueWriteOfKilledDaemon(t *testing.T) {
	onEach(t, anyStorage, func(s *scene) { lateValueWrite(s, daemonIsKilled) })
}

// lateIndexWrite has a's entry for another name land where b has since put x's.
func lateIndexWrite(s *scene, fate daemonFate) {
	s.begin()
	land := stall(s.a, s.naming(), "flock mnt/jobs/other true", fate)
	s.b.hold().release() // so that a second x would begin with a lower token
	successor := s.b.hold()
	land()
	successor.handTo(s.a).handTo(s.b).release()
	s.check()
}

func lateValueWrite(s *scene, fate daemonFate) {
	s.begin()
	old := s.a.hold()
	land := stall(s.a, s.valuing(), "echo old 1<>mnt/jobs/.lvb/x", fate)
	successor := s.b.hold()
	old.expectKilled()
	s.b.setValue("x", "new")
	land()
	s.b.expectValue("x", "new")
	last := successor.handTo(s.a)
	s.a.expectValue("x", "new")
	last.release()
	s.check()
}

type daemonFate int

const (
	daemonLives daemonFate = iota
	daemonIsKilled
)

// stall leaves a script's write stuck in the host's kernel. land
// delivers it, and returns when the host has joined again.
func stall(h *host, w write, script string, fate daemonFate) (land func()) {
	s := h.scene
	trap := h.cutAtWrite(w, script)
	if fate == daemonIsKilled {
		h.killDaemon()
	}
	return func() {
		h.reconnect()
		s.await("the stuck write is sent again", trap.resent)
		if fate == daemonIsKilled {
			s.expect(h.startProbe(), 0, "a read after the stuck write")
			s.mount(s.path, h)
		}
		h.awaitRejoin()
	}
}
