package e2e

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

var rounds = flag.Int("rounds", 500, "how often TestCloseIsSeenByTheVeryNextCall closes")

func TestTwelveScriptsLoseNoIncrement(t *testing.T) {
	loops := func(sectorSize int) func(*testing.T) []string {
		return func(t *testing.T) []string {
			disk := rig.Blank(t, 64*mib)
			devices := []string{rig.Loop(t, disk, sectorSize), rig.Loop(t, disk, sectorSize), rig.Loop(t, disk, sectorSize)}
			rig.Init(t, devices[0])
			return devices
		}
	}
	const prelude = `f=$1; export counter=$2
		add() { read -r n <"$counter"; sleep 0.002; echo $((n + 1)) >"$counter"; }; export -f add
		for _ in $(seq 20); do `
	idioms := []string{
		`flock "$f" bash -c add || exit`,
		`( add ) 9>"$f" || exit`,
		`[ -e "$f" ] || flock "$f" true; ( flock 9 && add ) 9<"$f" || exit`,
		`while flock -n -E 99 "$f" bash -c add; s=$?; [ $s = 99 ]; do sleep 0.01; done; [ $s = 0 ] || exit $s`,
	}
	for name, storage := range map[string]func(*testing.T) []string{
		"file":      func(t *testing.T) []string { return slices.Repeat([]string{rig.Storage(t)}, 3) },
		"loop 512":  loops(512),
		"loop 4096": loops(4096),
	} {
		t.Run(name, func(t *testing.T) {
			counter := filepath.Join(rig.Dir(t), "counter")
			rig.Must(t, os.WriteFile(counter, []byte("0\n"), 0o644))
			var jobs []*rig.Job
			for _, h := range rig.Mounts(t, storage(t)...) {
				for _, idiom := range idioms {
					jobs = append(jobs, rig.Start(t, prelude+idiom+"; done", h.Path("counter"), counter))
				}
			}
			for _, job := range jobs {
				job.Want(0)
			}
			wantEqual(t, "the counter", rig.Read(counter), "240\n")
		})
	}
}

// atOnce calls fn for each directory at the same moment, and returns the results.
func atOnce(dirs []string, fn func(i int) error) []error {
	results, start := make([]error, len(dirs)), make(chan struct{})
	var all sync.WaitGroup
	for i := range dirs {
		all.Go(func() {
			<-start
			results[i] = fn(i)
		})
	}
	close(start)
	all.Wait()
	return results
}

// winner returns the one call that succeeded, if all others gave the errno.
func winner(t *testing.T, results []error, lost syscall.Errno) int {
	t.Helper()
	others := slices.DeleteFunc(slices.Clone(results), func(err error) bool { return err == lost })
	if len(others) != 1 || others[0] != nil {
		t.Fatalf("want one winner and otherwise %v, got %v", lost, results)
	}
	return slices.Index(results, nil)
}

func TestExactlyOneOfFiveHostsWins(t *testing.T) {
	rig.Confined(t, func() []string { return lockspaceDirs(rig.Cluster(t, 5)) }, func(dirs []string) {
		var fds []int
		for _, dir := range dirs {
			fds = append(fds, mustOpen(t, dir+"/r", syscall.O_CREAT))
		}
		for range 200 {
			won := winner(t, atOnce(dirs, func(i int) error { return syscall.Flock(fds[i], syscall.LOCK_EX|syscall.LOCK_NB) }), syscall.EAGAIN)
			rig.Must(t, syscall.Flock(fds[won], syscall.LOCK_UN))
		}
		for round := range 20 {
			create := func(name string, flags int) []error {
				return atOnce(dirs, func(i int) error { return tryOpen(fmt.Sprint(dirs[i], name, round), syscall.O_CREAT|flags) })
			}
			winner(t, create("/excl", syscall.O_WRONLY|syscall.O_EXCL), syscall.EEXIST)
			if results := create("/plain", syscall.O_WRONLY); slices.ContainsFunc(results, func(err error) bool { return err != nil }) {
				t.Fatalf("racing creators got %v", results)
			}
		}
		entries, err := os.ReadDir(dirs[0])
		rig.Must(t, err)
		wantEqual(t, "entries", len(entries), 5+40) // .flock, .hosts, .lvb, .status and r
	})
}

func TestCloseIsSeenByTheVeryNextCall(t *testing.T) {
	rig.Confined(t, func() []string { return lockspaceDirs(rig.Cluster(t, 1)) }, func(dirs []string) {
		path := dirs[0] + "/r"
		reader := mustOpen(t, path, syscall.O_CREAT)
		text := make([]byte, 4096)
		for round := range *rounds {
			rig.Must(t, tryOpen(path, syscall.O_WRONLY|syscall.O_NONBLOCK))
			n, err := syscall.Pread(reader, text, 0)
			if rig.Must(t, err); rig.Label(string(text[:n]), "state") != "free" {
				t.Fatalf("round %d read:\n%s", round, text[:n])
			}
			rig.Must(t, tryOpen(path, syscall.O_WRONLY))
			if err := syscall.Flock(reader, syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
				t.Fatalf("round %d: %v", round, err)
			}
			rig.Must(t, syscall.Flock(reader, syscall.LOCK_UN))
		}
		// The kernel holds RELEASEs back when too many are under way.
		var fds []int
		for i := range 60 {
			fds = append(fds, mustOpen(t, fmt.Sprint(path, i), syscall.O_CREAT|syscall.O_WRONLY))
		}
		for _, fd := range fds {
			syscall.Close(fd)
		}
		rig.Must(t, tryOpen(path+"59", syscall.O_WRONLY|syscall.O_NONBLOCK))
	})
}

func TestEndedWaitsLeaveNothingHeld(t *testing.T) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	holder := hosts[0].Hold("r")
	for _, h := range hosts {
		rig.Start(t, `flock -w 0.2 "$1" true`, h.Path("r")).Want(1)
		for _, script := range []string{`exec flock "$1" true`, `exec 9>"$1" || exit`, `exec dash -c 'exec 9>"$0"' "$1"`} {
			for _, sig := range []syscall.Signal{syscall.SIGINT, syscall.SIGKILL} {
				waiter := rig.Start(t, script, h.Path("r")).AwaitBlocked()
				waiter.SignalGroup(sig)
				waiter.Want(128 + int(sig))
			}
		}
	}
	holder.Signal(syscall.SIGKILL)
	holder.Wait()
	hosts[0].Await("r", "state", "free")
	for _, h := range hosts {
		rig.Start(t, `flock -n "$1" flock -u 9 9<"$1" && cat "$1"`, h.Path("r")).Want(0, "state free")
	}
}

func TestWaiterEndedInMidBallotLeavesNothingHeld(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	path := rig.NewFaultyPath(t, storage)
	hosts := rig.Mounts(t, path.Path, storage)
	rig.Start(t, `touch "$1"`, hosts[0].Path("r")).Want(0)
	// Each of an acquisition's reads then takes 0.6 T. Aim at each.
	for step := range rig.ByFormat(3, 4) {
		for _, script := range []string{`exec 8<"$1"; echo go; read -r _ <"$2"; exec flock 8`, `echo go; read -r _ <"$2"; exec 9>"$1"`} {
			gate := filepath.Join(rig.Dir(t), "gate")
			rig.Must(t, syscall.Mkfifo(gate, 0o600))
			waiter := rig.Start(t, `test -e "$1"; `+script, hosts[0].Path("r"), gate).AwaitOutput("go")
			path.Set(t, rig.SlowReads)
			rig.Must(t, os.WriteFile(gate, []byte("\n"), 0))
			time.Sleep(rig.T*6/10*time.Duration(step) + rig.T/10 + rand.N(rig.T/4))
			sig := []syscall.Signal{syscall.SIGKILL, syscall.SIGINT}[step%2]
			waiter.SignalGroup(sig)
			path.Set(t, rig.Healthy)
			waiter.Want(128 + int(sig))
			hosts[0].Await("r", "state", "free")
			rig.Start(t, `exec 9<"$1"; flock -n 9 && flock -u 9`, hosts[1].Path("r")).Want(0)
		}
	}
}

func TestHarmlessSignalsDoNotEndAnOpen(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "busybox")
	h := rig.Cluster(t, 1)[0]
	holder := h.Hold("r")
	// This shell does not retry an open.
	const script = `exec busybox sh -c 'trap : CHLD WINCH; exec 9>"$0"; echo got it' "$1"`
	patient, other := rig.Start(t, script, h.Path("r")).AwaitBlocked(), rig.Start(t, script, h.Path("r")).AwaitBlocked()
	for _, job := range []*rig.Job{patient, other} {
		job.Signal(syscall.SIGCHLD)
		job.Signal(syscall.SIGWINCH)
		job.AwaitBlocked()
	}
	other.Signal(syscall.SIGKILL)
	other.Want(137)
	holder.Signal(syscall.SIGKILL)
	patient.Want(0, "got it")
}

func TestLocalWaitersAreServedInOrderOfArrival(t *testing.T) {
	t.Parallel()
	h, log := rig.Cluster(t, 1)[0], filepath.Join(rig.Dir(t), "log")
	holder := h.Hold("r")
	var last *rig.Job
	for i := range 6 {
		script := []string{`exec 9>"$1" && echo $2 >>"$3"`, `exec flock "$1" sh -c 'echo $0 >>"$1"' $2 "$3"`}[i%2]
		last = rig.Start(t, script, h.Path("r"), fmt.Sprint(i), log).AwaitBlocked()
	}
	holder.Signal(syscall.SIGKILL)
	last.Want(0)
	wantEqual(t, "order", rig.Read(log), "0\n1\n2\n3\n4\n5\n")
}

func TestWaitersStartOverWhenTheirResourceIsDeleted(t *testing.T) {
	hosts := rig.Cluster(t, 3)
	counter := filepath.Join(rig.Dir(t), "counter")
	rig.Must(t, os.WriteFile(counter, []byte("0\n"), 0o644))
	remover := rig.Start(t, `while :; do rm "$1" 2>/dev/null && echo removed; sleep 0.005; done`, hosts[0].Path("r"))
	var jobs []*rig.Job
	for _, h := range hosts {
		jobs = append(jobs, rig.Start(t, `for _ in $(seq 60); do
			( read -r n <"$2"; sleep 0.002; echo $((n + 1)) >"$2" ) 9>"$1" || exit; sleep 0.0$((RANDOM % 8))
		done`, h.Path("r"), counter))
	}
	for _, job := range jobs {
		job.Want(0)
	}
	wantEqual(t, "the counter", rig.Read(counter), "180\n")
	if remover.Stdout() == "" {
		t.Error("nothing was ever deleted")
	}
}
