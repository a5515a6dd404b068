package e2e

import (
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestEveryKindOfHolderIsFound(t *testing.T) {
	t.Parallel()
	for name, holder := range map[string]string{
		"descriptor closes first": `exec 9>"$1" || exit; family; wait`,
		"opener has exited":       `exec 9>"$1" || exit; ( family; wait ) & exit`,
		"flock -o":                `exec flock -o "$1" bash -c 'family; wait'`,
		"flock on a descriptor":   `touch "$1"; exec 9<"$1"; flock 9 || exit; family; wait`,
		"other namespaces":        `exec unshare --mount --pid --fork bash -c 'mount --bind "${0%/*}" "$1"; exec 9>"$1/r" || exit; family; wait' "$1" "${2%/*}/bind"`,
		"a chain of forks": `exec 9>"$1" || exit; echo old >>"$log"; hop() { echo old >>"$log" && hop & }
			( trap 'trap "" TERM; hop; exit' TERM; echo ready; while [ -e "$log" ]; do sleep 0.05; done ) 9>&- & wait`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHandover(t, nil)
			waiter := h.start(`mkdir "${2%/*}/bind"; ` + holder)
			reader := rig.Start(t, `exec 8<"$1"; echo reading; exec sleep 600`, h.old.Path("r")).AwaitOutput("reading")
			rig.Leasefs(t, "umount", "--force", h.old.Mountpoint).Want(0)
			h.finish(waiter)
			wantEqual(t, "the reader lives", reader.Running(), true)
		})
	}
}

func TestStoppingAJobKeepsItsOtherLeasesUntilItIsGone(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct {
		onTerm, fence string
		crash         bool
	}{
		"it closes":  {"exit", "2", false},
		"it unlocks": {"flock -u 9; exit", "2", false},
		// The lease that lingers expires long before the other lockspace's SIGKILL.
		"and then the daemon dies": {"exit", "60", true},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			other := rig.StartMount(t, rig.Storage(t), "--fence-timeout", tc.fence)
			h := newHandover(t, nil)
			waiter := h.start(`exec 8>` + other.Ready().Path("r") + ` 9>"$1"; family 8>&-; trap '` + tc.onTerm + `' TERM; wait`)
			other.Signal(syscall.SIGTERM)
			if tc.crash {
				other.AwaitLog("terminating holders")
				time.Sleep(time.Second)
				h.old.Signal(syscall.SIGKILL)
			}
			if h.finish(waiter); !tc.crash {
				wantEqual(t, "the lockspace that was not stopped", h.old.Label(".status", "generation"), "1")
			}
			other.Want(0)
		})
	}
}

func TestFormerHoldersAndReadersAreSpared(t *testing.T) {
	t.Parallel()
	h := rig.Cluster(t, 1)[0]
	var spared []*rig.Job
	for _, script := range []string{`exec 9>"$1"; flock -u 9`, `exec 9<"$1"; flock 9; flock -u 9`, `exec 9<"$1.read"`} {
		spared = append(spared, rig.Start(t, `touch "$1.read"; `+script+`; echo done; exec sleep 600`, h.Path("r")).AwaitOutput("done"))
	}
	holder := h.Hold("r")
	// This one ends unseen, so the guard finds only a reader of its file.
	finished := rig.Start(t, `exec flock -F "$1" sh -c 'echo held; exec sleep 600'`, h.Path("r.read")).AwaitOutput("held")
	guard := h.Guard()
	h.Signal(syscall.SIGSTOP)
	finished.Signal(syscall.SIGKILL)
	finished.Wait()
	h.Signal(syscall.SIGKILL)
	holder.Want(143)
	rig.Eventually(t, "the guard has finished", func() bool { return !rig.Alive(guard) })
	for i, job := range spared {
		wantEqual(t, fmt.Sprint("bystander ", i, " lives"), job.Running(), true)
	}
}

func TestHolderThatClearsItsMarkIsStillFound(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	h := newMount(t, rig.Binary(), "--fence-timeout", "60") // only a later scan finds it
	holder := rig.Start(t, `touch "$1"; exec 0<"$1"; flock 0; exec perl -MFcntl -e '$|=1; fcntl(STDIN, F_SETFL, 0); print "held"; sleep 600'`, h.Path("r"))
	holder.AwaitOutput("held")
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	holder.Want(143)
}

func TestUserCannotGetAnothersProcessSignalled(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	h, next := rig.StartMount(t, storage, "--group", "65534"), rig.StartMount(t, storage)
	// The shell lends its descriptor to one user, who locks it, and to another.
	job := rig.Start(t, `touch "$1"; exec 9<"$1"; `+asNobody+`flock 9 || exit
		`+asNobody+`sleep 600 & own=$!; `+asOther+`sleep 600 & echo "$own $! lent"; exec 9<&-; wait`, h.Ready().Path("r")).AwaitOutput("lent")
	var own, victim int
	_, err := fmt.Sscan(job.Stdout(), &own, &victim)
	rig.Must(t, err)
	rig.Eventually(t, "they have changed user", func() bool {
		return rig.Read(fmt.Sprint("/proc/", own, "/comm"))+rig.Read(fmt.Sprint("/proc/", victim, "/comm")) == "sleep\nsleep\n"
	})

	umount := rig.Leasefs(t, "umount", "--force", h.Mountpoint)
	h.AwaitLog("outlived SIGKILL")
	h.AwaitLog(fmt.Sprint(victim, " (sleep), which is another user's"))
	if rig.Alive(own) || !rig.Alive(victim) || !job.Running() {
		t.Errorf("alive: the user's own %v, the other user's %v, root's %v", rig.Alive(own), rig.Alive(victim), job.Running())
	}
	rig.Start(t, `flock -n "$1" true`, next.Ready().Path("r")).Want(1)
	rig.Must(t, syscall.Kill(victim, syscall.SIGKILL))
	umount.Want(0)
	rig.Start(t, `flock -n "$1" true`, next.Path("r")).Want(0)
}

func TestCallerThatCouldNotBeStoppedGetsNoLease(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	blind := rig.StartMountBy(t, `exec setpriv --bounding-set -sys_ptrace "$LEASEFS" "$@"`, storage, "--group", "65534")
	rig.Start(t, asNobody+`flock "$1" true`, blind.Ready().Path("r")).Want(71)
	blind.AwaitLog("could not be stopped")
}
