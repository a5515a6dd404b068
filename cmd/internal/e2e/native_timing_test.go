package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

// withOwnTimeouts mounts with the lockspace's fence timeout, not the rig's.
const withOwnTimeouts = `for arg; do shift; [[ $arg == --fence-timeout || $last == --fence-timeout ]] || set -- "$@" "$arg"; last=$arg; done
	exec "$LEASEFS" "$@"`

// endlessTTL outlasts a test's patience, so a lease that moves has not expired.
const endlessTTL = "35m"

// holdStubbornly starts a holder that only SIGKILL ends.
func holdStubbornly(t *testing.T, h *rig.Host, name string) *rig.Job {
	return rig.Start(t, `trap '' TERM; exec 9>"$1" || exit; echo held; exec sleep 600`, h.Path(name)).AwaitOutput("held")
}

// succeed waits for the lease, and fails if it gets that while the holder runs.
func succeed(t *testing.T, h *rig.Host, name string, holder *rig.Job) *rig.Job {
	return rig.Start(t, `exec 9>"$1" && read -r _ _ state _ <"/proc/$2/stat" && [[ $state == Z ]]`, h.Path(name), fmt.Sprint(holder.PID))
}

// These do not run beside others, which could starve a host for its whole ttl.
func TestHoldersGoFirstAtTheShortestTTL(t *testing.T) {
	for name, cut := range map[string]func(*testing.T, *rig.Host, *rig.FaultyPath){
		"storage hangs":  func(t *testing.T, _ *rig.Host, way *rig.FaultyPath) { way.Set(t, rig.Hang) },
		"storage fails":  func(t *testing.T, _ *rig.Host, way *rig.FaultyPath) { way.Set(t, rig.Fail) },
		"daemon freezes": func(_ *testing.T, h *rig.Host, _ *rig.FaultyPath) { h.Signal(syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			disk := rig.NativeDisks(t, 1, "--ttl", "2")[0]
			way := rig.NewFaultyPath(t, disk)
			h, other := rig.StartMountBy(t, withOwnTimeouts, way.Path).Ready(), rig.StartMountBy(t, withOwnTimeouts, disk).Ready()
			inDir(t, h, `cat .status .hosts/* | grep -E '_timeout|fencing_in_seconds [01]\.?[0-9]{0,3}$'`).Want(0, "io_timeout 0.14\nfence_timeout 0.88\nfencing_in_seconds ")
			holder := holdStubbornly(t, h, "r")
			job := inDir(t, h, `run job sh -c 'echo held; exec sleep 600'`).AwaitOutput("held")
			next := succeed(t, other, "r", holder)
			time.Sleep(3 * time.Second)
			wantEqual(t, "the holders outlast a ttl", holder.Running() && job.Running() && next.Running(), true)

			began := time.Now()
			cut(t, h, way)
			next.Want(0)
			t.Logf("the lease moved after %v", time.Since(began))
			awaitLoss(t, job)
			way.Set(t, rig.Healthy)
			h.Signal(syscall.SIGCONT)
			job.Want(75)
			h.AwaitLog("lockspace has failed")
			inDir(t, h, `until flock r true; do sleep 0.1; done`).Want(0)
		})
	}
}

func TestRunStandsInForDaemonAndGuardAtTheShortestTTL(t *testing.T) {
	disk := rig.NativeDisks(t, 1, "--ttl", "2")[0]
	h, other := rig.StartMountBy(t, withOwnTimeouts, disk).Ready(), rig.StartMountBy(t, withOwnTimeouts, disk).Ready()
	job := inDir(t, h, `run r sh -c 'trap "" TERM; echo $$ held; exec sleep 600'`).AwaitOutput("held")
	freezeWithoutGuard(t, h)
	inDir(t, other, `exec 9>r && ! test -e /proc/$1`, strings.Fields(job.Stdout())[0]).Want(0)
	awaitLoss(t, job)
	h.Signal(syscall.SIGKILL)
	job.Want(75)
}

func TestWatchdogsRefuseTheShortestTTL(t *testing.T) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--ttl", "2")[0]
	dog := rig.NewWatchdog(t, time.Second, unix.WDIOF_MAGICCLOSE)
	rig.StartMountBy(t, withOwnTimeouts, disk, "--watchdog", dog.Path).Want(64, "at least 4s, not 0.88s")
	awaitDisarmed(t, dog)
}

func TestLeasesOfACrashedDaemonMoveOnceItsHoldersHaveGone(t *testing.T) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--ttl", endlessTTL)[0]
	h, other := rig.Mount(t, disk), rig.Mount(t, disk)
	holder, bystander := holdStubbornly(t, h, "r"), other.Hold("other")
	next := succeed(t, other, "r", holder)
	h.Signal(syscall.SIGKILL)
	h.Wait()
	h.Restart()
	next.Want(0)
	wantEqual(t, "a live daemon's holder runs", bystander.Running(), true)
	inDir(t, h, `flock -n other true`).Want(1)
}

func TestLeasesOfACrashedDaemonStayWithoutTheRecordOfItsHolders(t *testing.T) {
	t.Parallel()
	disk, runDir := rig.NativeDisks(t, 1, "--ttl", endlessTTL)[0], filepath.Join(rig.Dir(t), "run")
	h := rig.StartMountBy(t, `LEASEFS_RUN_DIR=`+runDir+` exec "$LEASEFS" "$@"`, disk).Ready()
	holder := holdStubbornly(t, h, "r")
	crashWhole(t, h)
	inDir(t, rig.Mount(t, disk), `flock -n r true`).Want(1) // with another run directory
	rig.Must(t, os.RemoveAll(runDir))
	inDir(t, h.Restart(), `flock -n r true`).Want(1)
	wantEqual(t, "the holder runs", holder.Running(), true)
}
