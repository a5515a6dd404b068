package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// escapers is a command whose processes all close the lease's descriptor, ignore
// SIGTERM, and write "old" to $log: itself, an orphan, and a daemon.
const escapers = `exec 100<&-; trap '' TERM; (tick &); (setsid bash -c 'echo ready; tick' &); tick`

func runIsKilled(t *testing.T, a, b *rig.Host) {
	const run, backstop, supervisor = 0, 1, 2
	var checks []func()
	for i, victims := range [][]int{{run}, {supervisor}, {run, backstop}, {run, supervisor}, {backstop, supervisor}, {run, backstop, supervisor}} {
		name, log := fmt.Sprint("killed", i), filepath.Join(rig.Dir(t), "log")
		job := rig.Start(t, stubborn+`exec "$LEASEFS" run "$1" bash -c "$3"`, a.Path(name), log, escapers).AwaitOutput("ready")
		pids := []int{job.PID, rig.Children(job.PID)[0]}
		pids = append(pids, rig.Children(pids[backstop])[0])
		waiter := rig.Start(t, `exec flock "$1" sh -c 'echo new >>"$0"' "$2"`, b.Path(name), log).AwaitBlocked()
		if i >= 4 {
			// Only the kills on exit are left: two sockets for each group.
			rig.Eventually(t, "the daemon's group is set to be killed", func() bool { return countAsync(pids[supervisor]) == 4 })
		}
		var doomed []int
		for _, victim := range slices.Backward(victims) {
			doomed = append(doomed, pids[victim])
		}
		killTogether(t, doomed...)
		checks = append(checks, func() {
			job.Want(137)
			waiter.Want(0)
			t.Run(fmt.Sprint(victims), func(t *testing.T) { wantOldBeforeNew(t, log) })
		})
	}
	for _, check := range checks {
		check()
	}
}

// There the job shares a process group with the script that called run, which must live.
func runIsKilledOnATerminal(t *testing.T, a, b *rig.Host) {
	tty, log := rig.NewTerminal(t), filepath.Join(rig.Dir(t), "log")
	script := rig.Start(t, stubborn+`exec <"$3"; "$LEASEFS" run "$1" bash -c "$4"; echo "run gave $?"`, a.Path("tty2"), log, tty.Path,
		`exec 100<&-; echo ready; exec 8<> <(:); while echo old >>"$log"; do read -rt 0.05 -u 8; done`).AwaitOutput("ready")
	run := rig.Children(script.PID)[0]
	backstop := rig.Children(run)[0]
	supervisor := rig.Children(backstop)[0]
	waiter := rig.Start(t, `exec flock "$1" sh -c 'echo new >>"$0"' "$2"`, b.Path("tty2"), log).AwaitBlocked()
	rig.Eventually(t, "the command is set to be killed", func() bool { return countAsync(supervisor) == 2 })
	killTogether(t, supervisor, backstop, run)
	script.Want(0, "run gave 137")
	waiter.Want(0)
	wantOldBeforeNew(t, log)
}

// killTogether stops them all first, so that none can act on another's death.
// Children come before parents, whose death would wake them.
func killTogether(t *testing.T, pids ...int) {
	for _, pid := range pids {
		rig.Must(t, syscall.Kill(pid, syscall.SIGSTOP))
	}
	for _, pid := range pids {
		rig.Must(t, syscall.Kill(pid, syscall.SIGKILL))
	}
}

func countAsync(pid int) (count int) {
	fds, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", pid))
	for _, fd := range fds {
		var position, flags int
		if _, err := fmt.Sscanf(rig.Read(fd), "pos: %d\nflags: %o", &position, &flags); err == nil && flags&unix.O_ASYNC != 0 {
			count++
		}
	}
	return count
}

// awaitLoss returns once run has stopped its job. The kernel keeps it from exiting for as long as a frozen daemon has read its request.
func awaitLoss(t *testing.T, run *rig.Job) {
	rig.Eventually(t, "run reports the loss", func() bool { return strings.Contains(run.Stderr(), "lost the lease on") })
}

func TestRunStopsTheWholeJobOnLoss(t *testing.T) {
	t.Parallel()
	for name, fail := range map[string]func(*handover){
		"storage errors":          func(h *handover) { h.path.Set(h.t, rig.Fail) },
		"daemon frozen":           func(h *handover) { h.old.Signal(syscall.SIGSTOP) },
		"daemon and guard killed": func(h *handover) { crashWhole(h.t, h.old) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h, dir := newHandover(t, nil), rig.Dir(t)
			file := filepath.Join(dir, "'; touch x\n$(touch x)\xff")
			rig.Must(t, os.Symlink(h.old.Path("r"), file))
			const hook = `trap '' TERM; printf '[%s]' "$1" "$LEASEFS_TOKEN" "$2"; sleep 600 & echo $! >pid; wait`
			job := rig.Start(t, stubborn+`cd "${1%/*}"; exec "$LEASEFS" run --on-lost "$4" "$1" bash -c "$3"`, file, h.log, escapers, hook).AwaitOutput("ready")
			waiter := rig.Start(t, `exec flock "$1" sh -c 'echo new >>"$0"; date +%s%N' "$2"`, h.next.Path("r"), h.log).AwaitBlocked()
			token := h.old.Label("r", "token")
			fail(h)
			if awaitLoss(t, job); name == "daemon frozen" {
				h.old.Signal(syscall.SIGKILL)
			}
			cause := map[bool]string{true: "storage", false: "crash"}[name == "storage errors"]
			job.Want(75, "lost the lease", "["+file+"]["+token+"]["+cause+"]", "--on-lost: killed")
			h.finish(waiter)
			sleeper, err := strconv.Atoi(strings.TrimSpace(rig.Read(filepath.Join(dir, "pid"))))
			rig.Must(t, err)
			wantEqual(t, "the hook's child is alive", rig.Alive(sleeper), false)
			wantEqual(t, "the name was run", rig.Start(t, `test -e "$1/x"`, dir).Wait().Status, 1)
		})
	}
}

func TestRunReportsAJobThatLeasefsStopped(t *testing.T) {
	t.Parallel()
	h := rig.Mount(t, filepath.Join(rig.Dir(t), "leases.img"), "--create", rig.Lockspace, "--io-timeout", "1")
	causes := []string{"request", "unmount"}
	for i, stopper := range [][]string{{"request", h.Path("r")}, {"umount", "--force", h.Mountpoint}} {
		job := rig.Leasefs(t, "run", "--on-lost", "echo hook $2", h.Path("r"), "sh", "-c", `trap 'exit 0' TERM; echo ready; sleep 600 & wait`).AwaitOutput("ready")
		rig.Leasefs(t, stopper...).Want(0)
		job.Want(75, "hook "+causes[i]+"\n", "lost the lease")
	}
}
