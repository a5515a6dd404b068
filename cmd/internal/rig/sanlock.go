package rig

import (
	"fmt"
	"os"
	"os/exec"
	"testing"
)

// Sanlock is a private sanlock daemon, with no watchdog.
type Sanlock struct {
	// Env is what its clients need in their environment.
	Env []string
	// Daemon is there to be killed.
	Daemon *Job

	t   testing.TB
	dir string
}

// StartSanlock returns a daemon that answers.
func StartSanlock(t testing.TB, hostName string) *Sanlock {
	t.Helper()
	NeedProgram(t, "sanlock")
	s := &Sanlock{t: t, dir: Dir(t)}
	s.Env = append(os.Environ(), "SANLOCK_RUN_DIR="+s.dir, "SANLOCK_PRIVILEGED=0")
	s.Daemon = s.Start(`exec sanlock daemon -D -w 0 -l 0 -h 0 -L -1 -S -1 -U "$(id -un)" -G "$(id -gn)" -e "$1"`, hostName)
	s.Daemon.await("sanlock answers", func() bool {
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

// Python starts a program that has imported sys and sanlock's own module, for
// what "sanlock client" cannot do.
func (s *Sanlock) Python(program string, args ...string) *Job {
	s.t.Helper()
	NeedProgram(s.t, "sanlock-python")
	return s.Start(`exec sanlock-python -u -c "$@"`, append([]string{"import sanlock, sys\n" + program}, args...)...)
}

// Holder is an idle process in whose name the daemon takes leases.
type Holder struct {
	*Job
	daemon *Sanlock
}

// NewHolder returns one that is registered, and holds nothing yet.
func (s *Sanlock) NewHolder() Holder {
	s.t.Helper()
	h := Holder{s.Client("command", "-c", "/bin/sleep", "600"), s}
	Eventually(s.t, "the client is registered", func() bool { return s.Client("inquire", "-p", fmt.Sprint(h.PID)).Wait().Status == 0 })
	return h
}

// Do starts an acquire, convert or release for the holder.
func (h Holder) Do(action, resource string) *Job {
	h.t.Helper()
	return h.daemon.Client(action, "-r", resource, "-p", fmt.Sprint(h.PID))
}
