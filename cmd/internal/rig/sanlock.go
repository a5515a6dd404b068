package rig

import (
	"os"
	"os/exec"
	"testing"
)

// Sanlock is a private sanlock daemon, with no watchdog.
type Sanlock struct {
	// Env is what its clients need in their environment.
	Env []string

	t   testing.TB
	dir string
}

// StartSanlock returns a daemon that answers.
func StartSanlock(t testing.TB, hostName string) *Sanlock {
	t.Helper()
	NeedProgram(t, "sanlock")
	s := &Sanlock{t: t, dir: Dir(t)}
	s.Env = append(os.Environ(), "SANLOCK_RUN_DIR="+s.dir, "SANLOCK_PRIVILEGED=0")
	daemon := s.Start(`exec sanlock daemon -D -w 0 -l 0 -h 0 -L -1 -S -1 -U "$(id -un)" -G "$(id -gn)" -e "$1"`, hostName)
	Eventually(t, "sanlock answers", func() bool {
		if !daemon.Running() {
			t.Fatalf("sanlock: %+v", daemon.Wait())
		}
		status := exec.Command("sanlock", "client", "status")
		status.Env = s.Env
		return status.Run() == nil
	})
	return s
}

// Start starts a script whose sanlock commands reach this daemon.
func (s *Sanlock) Start(script string, args ...string) *Job {
	s.t.Helper()
	return Start(s.t, `export SANLOCK_RUN_DIR=$1 SANLOCK_PRIVILEGED=0; shift; `+script, append([]string{s.dir}, args...)...)
}

// Client starts "sanlock client".
func (s *Sanlock) Client(args ...string) *Job {
	s.t.Helper()
	return s.Start(`exec sanlock client "$@"`, args...)
}
