package e2e

import (
	"fmt"
	"runtime"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func awaitStopped(t *testing.T, job *rig.Job) {
	t.Helper()
	rig.Eventually(t, "the job has stopped", func() bool {
		return strings.Contains(rig.Read(fmt.Sprintf("/proc/%d/status", job.PID)), "T (stopped)")
	})
}

func TestStoppedWaiterGoesOnWaiting(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "busybox")
	rig.NeedProgram(t, "perl")
	hosts := rig.Cluster(t, 2)
	h, other := hosts[0], hosts[1]
	// None of these retries an open.
	for name, script := range map[string]string{
		"tee":     `exec tee "$1" <<<"got it"`,
		"busybox": `exec busybox sh -c 'exec 9>"$0"; echo got it' "$1"`,
		"thread":  `exec perl -Mthreads -e 'threads->create(sub { open(F, ">", $ARGV[0]) and print "got it" })->join' "$1"`,
	} {
		holder := other.Hold(name)
		waiter := rig.Start(t, script, h.Path(name))
		awaitWaiting := func() {
			rig.Eventually(t, name+" waits", func() bool {
				if !waiter.Running() {
					t.Fatalf("%s: %+v", name, waiter.Wait())
				}
				return other.Label(name, "waiter") != ""
			})
		}
		for range 2 {
			awaitWaiting()
			waiter.Signal(syscall.SIGSTOP)
			awaitStopped(t, waiter)
			waiter.Signal(syscall.SIGCONT)
		}
		awaitWaiting()
		waiter.Signal(syscall.SIGSTOP)
		awaitStopped(t, waiter)
		holder.Signal(syscall.SIGKILL)
		rig.Start(t, `flock "$1" true`, h.Path(name)).Want(0) // it is not given the lease while stopped
		waiter.Signal(syscall.SIGCONT)
		waiter.Want(0, "got it")
	}

	// A shell sees SIGTSTP stop its job, and can then end it.
	if runtime.GOARCH != "amd64" {
		return
	}
	other.Hold("r")
	rig.Start(t, `set -m; dash -c 'trap "echo trapped" TERM; exec 9>"$0"' "$1" &
		until grep -q ^waiter "$1"; do sleep 0.05; done
		kill -TSTP %1; wait %1; echo "stopped: $?"; kill %1; wait -f %1; :`, h.Path("r")).Want(0, "stopped: 148", "trapped")
}
