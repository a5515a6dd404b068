package e2e

import (
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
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

// The child has no descriptor of the lease that its parent holds.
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

// The daemon cannot raise the job's limit on locks to a tag.
func TestJobKeepsItsOtherLeasesForAnOrphanWithALowLimit(t *testing.T) {
	t.Parallel()
	other := newMount(t, "setpriv --bounding-set -sys_resource "+rig.Binary(), "--fence-timeout", "4")
	h := newHandover(t, plainStorage)
	waiter := h.start(`ulimit -x 1000; exec 8>` + other.Path("r") + ` 9>"$1"; echo old >>"$log"
		trap 'tick 9>&- & exit' TERM; echo ready; sleep 600 & wait`)
	other.Signal(syscall.SIGTERM)
	h.finish(waiter)
}

// supervisor has $2 leases, and as many workers with one each. Their inodes alternate.
const supervisor = `trap '' TERM; cd "$1"
	for i in $(seq $2); do touch s$i w$i; done
	for i in $(seq $2); do read < <(exec 9>w$i; echo; exec sleep 600); done
	for i in $(seq $2); do exec {fd}>s$i; done
	cd /; echo held; exec sleep 600`

// run adopts the orphan, which then looks like a child of a job that never had the other lease.
func TestJobKeepsItsOtherLeasesForAnAdoptedOrphan(t *testing.T) {
	t.Parallel()
	other := newMount(t, "setpriv --bounding-set -sys_resource "+rig.Binary(), "--fence-timeout", "4")
	h := newHandover(t, plainStorage)
	waiter := h.start(`ulimit -x 1000; exec ` + rig.Binary() + ` run ` + other.Path("r") + ` bash -c '
		exec 9>"$0"; echo old >>"$log"; trap "tick 9>&- & exit" TERM; echo ready; sleep 600 & wait' "$1"`)
	other.Signal(syscall.SIGTERM)
	h.finish(waiter)
}

func TestStoppingFindsAnOrphanAmongManyJobs(t *testing.T) {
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
