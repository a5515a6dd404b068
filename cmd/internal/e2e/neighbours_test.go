package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// These tests are of jobs with leases on two mounts of one machine.

const ignoresTerm = `trap '' TERM; exec 9>"$1" || exit; echo held; exec sleep 600`

// awaitOrphan returns when the SIGTERM handler of a family has had time to make one.
func awaitOrphan(stopper *rig.Host) {
	stopper.AwaitLog("terminating holders")
	time.Sleep(rig.T / 2)
}

func TestStoppingSparesTheOtherJobsOfAnotherLockspace(t *testing.T) {
	t.Parallel()
	slow := newMount(t, rig.Binary(), "--fence-timeout", "60")
	h := newHandover(t, plainStorage)
	unrelated := rig.Start(t, ignoresTerm, slow.Path("unrelated")).AwaitOutput("held")
	waiter := h.start(`exec 8>` + slow.Path("r") + ` 9>"$1"; family 8>&-; wait`)
	slow.Signal(syscall.SIGTERM)
	awaitOrphan(slow)
	h.old.Signal(syscall.SIGTERM)
	h.finish(waiter)
	wantEqual(t, "the job that has 30 s to end lives", unrelated.Running(), true)
}

// The child has no descriptor of the lease that its parent holds, so nothing pins that.
func TestStoppingFollowsAChildThatAnotherLockspaceIsStopping(t *testing.T) {
	t.Parallel()
	slow := newMount(t, rig.Binary(), "--fence-timeout", "60")
	h := newHandover(t, plainStorage)
	waiter := h.start(`exec 9>"$1"; echo old >>"$log"
		( exec 9>&- 8>` + slow.Path("r") + `; trap 'trap "(setsid bash -c tick &); exit" TERM' TERM
		echo ready; while [ -e "$log" ]; do sleep 0.05; done ) & wait`)
	rig.Leasefs(t, "request", slow.Path("r")).Want(0)
	awaitOrphan(slow)
	h.old.Signal(syscall.SIGTERM)
	h.finish(waiter)
}

func TestStoppingFindsAnOrphanThatHasRaisedItsSoftLimits(t *testing.T) {
	t.Parallel()
	slow := newMount(t, rig.Binary(), "--fence-timeout", "60")
	h := newHandover(t, plainStorage)
	waiter := h.start(`exec 8>` + slow.Path("r") + ` 9>"$1"; echo old >>"$log"
		trap 'ulimit -Sx hard; (setsid bash -c tick 8>&- 9>&- &); exit' TERM; echo ready; sleep 600 & wait`)
	slow.Signal(syscall.SIGTERM)
	awaitOrphan(slow)
	h.old.Signal(syscall.SIGKILL)
	h.finish(waiter)
}

func TestJobKeepsItsOtherLeasesWhenTheDaemonThatStopsItDies(t *testing.T) {
	t.Parallel()
	other := newMount(t, rig.Binary(), "--fence-timeout", "6")
	h := newHandover(t, plainStorage)
	waiter := h.start(`exec 8>` + other.Path("r") + ` 9>"$1"; family 8>&-; wait`)
	rig.Leasefs(t, "request", other.Path("r")).Want(0)
	awaitOrphan(other)
	other.Signal(syscall.SIGKILL)
	h.finish(waiter)
}

// The daemon cannot raise the job's limit to a brand, so only a descriptor leads to the orphan.
func TestJobKeepsItsOtherLeasesForAnOrphanWithNoBrand(t *testing.T) {
	t.Parallel()
	other := newMount(t, "setpriv --bounding-set -sys_resource "+rig.Binary(), "--fence-timeout", "4")
	h := newHandover(t, plainStorage)
	waiter := h.start(`ulimit -x 1000; exec 8>` + other.Path("r") + ` 9>"$1"; echo old >>"$log"
		trap 'tick 9>&- & exit' TERM; echo ready; sleep 600 & wait`)
	other.Signal(syscall.SIGTERM)
	h.finish(waiter)
}

// The kernel walks through all of a file's locks to set one, and signals wait for that.
func TestPinsDoNotGrowWithLeasesTimesWorkers(t *testing.T) {
	t.Parallel()
	runDir := rig.Dir(t)
	h := newMount(t, "env LEASEFS_RUN_DIR="+runDir+" "+rig.Binary(), "--fence-timeout", "60")
	job := rig.Start(t, supervisor, h.Path(""), "50").AwaitOutput("held")
	h.Signal(syscall.SIGTERM)
	h.AwaitLog("terminating holders")
	var jobs syscall.Stat_t
	rig.Must(t, syscall.Stat(filepath.Join(runDir, "jobs"), &jobs))
	if locks := strings.Count(rig.Read("/proc/locks"), fmt.Sprintf(":%d ", jobs.Ino)); locks == 0 || locks >= 50*50*3/4 {
		t.Errorf("50 leases and 50 workers have %d pins", locks)
	}
	job.SignalGroup(syscall.SIGKILL)
}

// supervisor has $2 leases, and as many workers with one each. Their inodes alternate.
const supervisor = `trap '' TERM; cd "$1"
	for i in $(seq $2); do touch s$i w$i; done
	for i in $(seq $2); do read < <(exec 9>w$i; echo; exec sleep 600); done
	for i in $(seq $2); do exec {fd}>s$i; done
	cd /; echo held; exec sleep 600`

// Earlier releases know of each other's requests by a byte in the file "requests".
func TestRequestsAreSharedWithEarlierReleases(t *testing.T) {
	t.Parallel()
	h := newHandover(t, plainStorage)
	waiter := h.start(`exec 9>"$1"; echo $$ >"$log.pid"; echo old >>"$log"
		trap 'tick 9>&- & exit' USR1; echo ready; while sleep 0.05; do :; done`)
	open := func(name string) uintptr {
		file, err := os.OpenFile(filepath.Join(os.Getenv("LEASEFS_RUN_DIR"), name), os.O_RDWR|os.O_CREATE, 0o600)
		rig.Must(t, err)
		t.Cleanup(func() { file.Close() })
		return file.Fd()
	}
	pins, requests := open("pins"), open("requests")
	places := func(path string) (pin, request int64) {
		var st unix.Stat_t
		rig.Must(t, unix.Stat(path, &st))
		pin = int64(unix.Minor(st.Dev))<<40 | int64(st.Ino)
		return pin, int64(uint64(pin)*0x9e3779b97f4a7c15>>22) << 20
	}

	rig.Start(t, ignoresTerm, h.next.Path("ours")).AwaitOutput("held")
	rig.Leasefs(t, "request", h.next.Path("ours")).Want(0)
	h.next.AwaitLog("terminating holders")
	_, at := places(h.next.Path("ours"))
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: at, Len: 1 << 20}
	rig.Must(t, unix.FcntlFlock(requests, unix.F_OFD_GETLK, &lock))
	wantEqual(t, "the lock on our request's byte", lock.Type, unix.F_RDLCK)

	// This is what one of them does to a job, on a request for another of its leases.
	const number, brand = 7, (0x4c600000 + 7) << 32
	pid, err := strconv.Atoi(strings.TrimSpace(rig.Read(h.log + ".pid")))
	rig.Must(t, err)
	pin, at := places(h.old.Path("r"))
	rig.Must(t, unix.FcntlFlock(requests, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: at + number, Len: 1}))
	rig.Must(t, unix.FcntlFlock(pins, unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_RDLCK, Start: pin, Len: 1}))
	rig.Must(t, unix.Prlimit(pid, unix.RLIMIT_LOCKS, &unix.Rlimit{Cur: brand, Max: brand}, nil))
	rig.Must(t, syscall.Kill(pid, syscall.SIGUSR1))
	rig.Eventually(t, "the orphan is alone", func() bool { return !rig.Alive(pid) })
	h.old.Signal(syscall.SIGKILL)
	h.finish(waiter)
}

// run adopts the orphan, which then looks like a child of a job that never had the other lease.
func TestJobKeepsItsOtherLeasesForAnAdoptedOrphanWithNoBrand(t *testing.T) {
	t.Parallel()
	other := newMount(t, "setpriv --bounding-set -sys_resource "+rig.Binary(), "--fence-timeout", "4")
	h := newHandover(t, plainStorage)
	waiter := h.start(`ulimit -x 1000; exec ` + rig.Binary() + ` run ` + other.Path("r") + ` bash -c '
		exec 9>"$0"; echo old >>"$log"; trap "tick 9>&- & exit" TERM; echo ready; sleep 600 & wait' "$1"`)
	other.Signal(syscall.SIGTERM)
	h.finish(waiter)
}

// The supervisor comes first in a scan, and uses up the pins that single jobs get.
func TestStoppingFindsAnOrphanInACrowd(t *testing.T) {
	t.Parallel()
	slow := newMount(t, rig.Binary(), "--fence-timeout", "60")
	crowd := rig.Start(t, supervisor, slow.Path(""), "24").AwaitOutput("held")
	h := newHandover(t, plainStorage)
	waiter := h.start(`exec 8>` + slow.Path("r") + ` 9>"$1"; family 8>&-; wait`)
	slow.Signal(syscall.SIGTERM)
	awaitOrphan(slow)
	h.old.Signal(syscall.SIGKILL)
	h.finish(waiter)
	crowd.SignalGroup(syscall.SIGKILL)
}
