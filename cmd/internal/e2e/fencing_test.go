package e2e

import (
	"bytes"
	"fmt"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/cmd/internal/rig"
)

const dead = 8*rig.T + rig.W

// stubborn is the start of a script, which calls "family" once it holds a lease.
// The family writes "old" to $2 until it is killed. None of it has the
// descriptor, and all of it ignores SIGTERM and is orphaned by it.
const stubborn = `export log=$2
	tick() { trap '' TERM; while echo old >>"$log"; do sleep 0.05; done; }; export -f tick
	family() {
		( tick & wait ) 9>&- &
		( trap '(setsid bash -c tick &); exit' TERM; echo ready; while [ -e "${log%/*}" ]; do sleep 0.05; done ) 9>&- &
	}; export -f family
	`

// handover is a job that holds a lease on one host, and one that waits on another.
type handover struct {
	t         *testing.T
	storage   string
	path      *rig.FaultyPath
	old, next *rig.Host
	log       string
}

func newHandover(t *testing.T, oldStorage func(*handover) string) *handover {
	rig.NeedRoot(t)
	h := &handover{t: t, storage: rig.Storage(t), log: filepath.Join(rig.Dir(t), "log")}
	rig.Run(t, "truncate", "-s", "16M", h.storage)
	h.path = rig.NewFaultyPath(t, h.storage)
	if oldStorage == nil {
		oldStorage = func(h *handover) string { return h.path.Path }
	}
	h.old, h.next = rig.StartMount(t, oldStorage(h), "--host-id", "1"), rig.StartMount(t, h.storage, "--host-id", "2")
	h.old.Ready()
	h.next.Ready()
	return h
}

// start returns the job that waits.
func (h *handover) start(holder string) *rig.Job {
	job := rig.Start(h.t, stubborn+holder, h.old.Path("r"), h.log)
	rig.Eventually(h.t, "the old job writes", func() bool { return job.Stdout() == "ready\n" && rig.Read(h.log) != "" })
	return rig.Start(h.t, `exec flock "$1" sh -c 'echo new >>"$0"; date +%s%N' "$2"`, h.next.Path("r"), h.log).AwaitBlocked()
}

// finish returns when the waiter got the lease, having checked that it was alone.
func (h *handover) finish(waiter *rig.Job) time.Time {
	h.t.Helper()
	var nanos int64
	_, err := fmt.Sscan(waiter.Want(0).Stdout, &nanos)
	rig.Must(h.t, err)
	wantOldBeforeNew(h.t, h.log)
	return time.Unix(0, nanos)
}

func wantOldBeforeNew(t *testing.T, log string) {
	t.Helper()
	time.Sleep(500 * time.Millisecond) // ten ticks of any survivor
	if before, after, _ := strings.Cut(rig.Read(log), "new\n"); before == "" || after != "" || !strings.Contains(rig.Read(log), "new") {
		t.Errorf("the old job wrote %d lines before the new one, and %d after", len(before)/4, len(after)/4)
	}
}

// slotWatch notes between which two looks host 1's slot last changed.
type slotWatch struct {
	mu            sync.Mutex
	after, before time.Time
	free          bool
}

func watchSlot(t *testing.T, storage string) *slotWatch {
	file, err := blockio.Open(storage, blockio.ReadOnly)
	rig.Must(t, err)
	w := &slotWatch{}
	var watching sync.WaitGroup
	watching.Go(func() {
		var last []byte
		for previous := (time.Time{}); t.Context().Err() == nil; time.Sleep(20 * time.Millisecond) {
			slot, began := make([]byte, 512), time.Now()
			if file.Read(slot, 0, rig.Patience) != nil {
				continue
			}
			if !bytes.Equal(slot, last) {
				w.mu.Lock()
				w.after, w.before, w.free = previous, time.Now(), bytes.Equal(slot[152:160], make([]byte, 8))
				w.mu.Unlock()
			}
			last, previous = slot, began
		}
	})
	t.Cleanup(func() {
		watching.Wait()
		file.Close()
	})
	rig.Eventually(t, "the slot is renewed", func() bool { after, _, _ := w.last(); return !after.IsZero() })
	return w
}

func (w *slotWatch) last() (after, before time.Time, free bool) {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.after, w.before, w.free
}

func TestHoldersAreGoneBeforeTheNextHostStarts(t *testing.T) {
	t.Parallel()
	type step func(*handover)
	fault := func(f rig.Fault) step { return func(h *handover) { h.path.Set(h.t, f) } }
	signal := func(sig syscall.Signal) step { return func(h *handover) { h.old.Signal(sig) } }
	restart := func(h *handover) { h.old.Wait(); h.old.Restart() }
	var device string
	for name, tc := range map[string]struct {
		storage     func(*handover) string
		fail, mend  step
		mayLeave    bool
		stillJoined bool // the daemon lives, and has failed
	}{
		"storage hangs":    {fail: fault(rig.Hang), mend: fault(rig.Healthy), stillJoined: true},
		"storage errors":   {fail: fault(rig.Fail), mend: fault(rig.Healthy), stillJoined: true},
		"write lands late": {fail: fault(rig.HangWrites), mend: fault(rig.Healthy), stillJoined: true},
		"device read-only": {
			storage: func(h *handover) string { device = rig.Loop(h.t, h.storage, 512); return device },
			fail:    func(h *handover) { rig.Run(h.t, "blockdev", "--setro", device) },
			mend:    func(h *handover) { rig.Run(h.t, "blockdev", "--setrw", device) }, stillJoined: true,
		},
		"daemon killed":             {fail: signal(syscall.SIGKILL), mend: restart},
		"daemon stopped, then ends": {fail: signal(syscall.SIGSTOP), mend: func(h *handover) { h.old.Signal(syscall.SIGKILL); restart(h) }},
		"daemon stopped, then runs": {fail: signal(syscall.SIGSTOP), mend: signal(syscall.SIGCONT)},
		"guard killed, then daemon": {mend: restart, fail: func(h *handover) {
			h.old.ReplaceGuard()
			h.old.Signal(syscall.SIGKILL)
		}},
		"connection aborted": {mend: restart, mayLeave: true, fail: func(h *handover) {
			_ = syscall.Unmount(h.old.Mountpoint, syscall.MNT_FORCE) // aborts, although it is busy
		}},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHandover(t, tc.storage)
			slot := watchSlot(t, h.storage)
			waiter := h.start(`exec 9>"$1" || exit; family; tick`)
			localWaiter := rig.Start(t, `exec flock "$1" echo granted`, h.old.Path("r")).AwaitBlocked()
			tc.fail(h)

			granted := h.finish(waiter)
			after, before, left := slot.last()
			if early := granted.Sub(after) < dead; early && !(left && tc.mayLeave) || granted.Sub(before) > dead+3*rig.T {
				t.Errorf("the lease moved %v to %v after the slot's last change", granted.Sub(before), granted.Sub(after))
			}
			if tc.stillJoined {
				rig.Start(t, `cd "$1"; ls; cat .status; flock -n r true`, h.old.Path("")).Want(71, "r\nstate failed\n", "No locks available")
				h.old.AwaitLog("cannot renew")
			}
			tc.mend(h)
			if r := localWaiter.Wait(); r.Stdout != "" || !strings.Contains(r.Stderr, "flock: ") {
				t.Errorf("the waiter on the failed host should be spared and refused: %+v", r)
			}
			h.old.Await(".status", "generation", "2")
			rig.Start(t, `flock -n "$1" cat "$1"`, h.old.Path("r")).Want(0, "holder 1 2 live", "token 3\n")
		})
	}
}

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
	h := rig.Cluster(t, 1)[0]
	holder := rig.Start(t, `touch "$1"; exec 0<"$1"; flock 0; exec perl -MFcntl -e '$|=1; fcntl(STDIN, F_SETFL, 0); print "held"; sleep 600'`, h.Path("r"))
	holder.AwaitOutput("held")
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	holder.Want(137)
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

func TestMountAfterACrashFirstStopsWhatIsLeft(t *testing.T) {
	t.Parallel()
	h := newHandover(t, nil)
	h.start(`exec 9>"$1" || exit; family; tick`).Signal(syscall.SIGKILL)
	guard := h.old.Guard()
	h.old.Signal(syscall.SIGSTOP)
	rig.Must(t, syscall.Kill(guard, syscall.SIGKILL))
	h.old.Signal(syscall.SIGKILL)
	h.old.Wait()

	h.old.Restart()
	rig.Start(t, `flock "$1" sh -c 'echo new >>"$0"' "$2"`, h.old.Path("r"), h.log).Want(0)
	wantOldBeforeNew(t, h.log)
	h.old.AwaitLog("an earlier mount died with leases held")
	h.old.AwaitLog("has not given up host ID 1; watching for up to 10s")
}

func TestLosingTheSlotKillsAtOnce(t *testing.T) {
	t.Parallel()
	for name, tc := range map[string]struct{ script, afterwards string }{
		"overwritten": {`dd if="$1" of="$1" skip=1 count=1 conv=notrunc iflag=direct oflag=direct`, "was overwritten"},
		"reformatted": {`"$LEASEFS" direct init -s "jobs:0:$1:0" -o 1`, "formatted again"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storage := rig.Storage(t)
			other := rig.StartMount(t, storage, "--host-id", "2")
			h := rig.Mount(t, storage, "--host-id", "1", "--fence-timeout", "60")
			other.Ready().Signal(syscall.SIGKILL)
			holder := rig.Start(t, `trap '' TERM; exec 9>"$1"; echo held; exec sleep 600`, h.Path("r")).AwaitOutput("held")
			// Just after a renewal: none is about to undo it, and the next is furthest off.
			watchSlot(t, storage)
			rig.Start(t, tc.script, storage).Want(0)
			began := time.Now()
			if holder.Want(137); time.Since(began) > 3*rig.T {
				t.Errorf("the holder lived for %v", time.Since(began))
			}
			h.AwaitLog(tc.afterwards)
		})
	}
}

func TestShortOutagesAndSlowReadsHarmNobody(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]rig.Fault{"hang": rig.Hang, "errors": rig.Fail, "slow reads": rig.SlowReads} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newHandover(t, nil)
			here, there := h.old.Hold("here"), h.next.Hold("there")
			waiter := rig.Start(t, `exec flock "$1" true`, h.old.Path("there")).AwaitBlocked()
			if fault == rig.SlowReads {
				h.path.Set(t, fault)
				time.Sleep(dead + 3*rig.T)
				wantEqual(t, "the other host", h.old.Label(".hosts/2", "state"), "live")
			}
			// The worst moment is just before a renewal. The engine's tests try the others.
			for _, delay := range []time.Duration{rig.T / 2, 2*rig.T - rig.T/5} {
				h.path.Set(t, rig.Healthy)
				watchSlot(t, h.storage)
				time.Sleep(delay)
				h.path.Set(t, fault)
				time.Sleep(5*rig.T - rig.T/4)
			}
			h.path.Set(t, rig.Healthy)
			watchSlot(t, h.storage)
			if !here.Running() || !waiter.Running() {
				t.Errorf("running: holder %v, waiter %v", here.Running(), waiter.Running())
			}
			there.Signal(syscall.SIGKILL)
			waiter.Want(0)
		})
	}
}

func TestBusyMachineWithAThousandWaitersKillsNobody(t *testing.T) {
	h := rig.Cluster(t, 1)[0]
	holder := h.Hold("r")
	waiters := rig.Start(t, `for _ in $(seq 1000); do { echo x; } 9>"$1" & done; echo started >&2; wait`, h.Path("r"))
	burners := rig.Start(t, `for _ in $(seq $((2 * $(nproc)))); do while [ $SECONDS -lt 60 ]; do :; done & done; wait`)
	rig.Eventually(t, "they are all waiting", func() bool { return waiters.Stderr() != "" })
	time.Sleep(dead)
	rig.Start(t, `cat "$1"`, h.Path(".status")).Want(0, "state joined", "generation 1\n")
	burners.SignalGroup(syscall.SIGKILL)
	if !holder.Running() || waiters.Stdout() != "" {
		t.Errorf("the holder runs: %v; %d waiters got in", holder.Running(), len(waiters.Stdout())/2)
	}
	holder.Signal(syscall.SIGKILL)
	wantEqual(t, "waiters served", len(waiters.Want(0).Stdout)/2, 1000)
}

func TestNewcomerWaitsOutADeadOwner(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t, "--hosts", "2")
	first := rig.Mount(t, storage, "--host-id", "1", "--host-name", "first")
	first.Hold("r")
	first.Signal(syscall.SIGKILL)
	first.Wait()
	began := time.Now()
	second := rig.Mount(t, storage)
	rig.Start(t, `cat "$1"; flock -n "$1" true`, second.Path("r")).Want(1, "holder 1 1 unknown first")
	third := rig.StartMount(t, storage)
	if rig.Start(t, `flock "$1" true`, second.Path("r")).Want(0); time.Since(began) < dead {
		t.Errorf("it was taken %v after the newcomer started", time.Since(began))
	}
	wantEqual(t, "the reclaimed ID", third.Ready().Label(".status", "host_id"), "1")
	rig.Leasefs(t, "umount", first.Mountpoint).Want(0)
}

func TestHungLockspaceAnswersAndTouchesNoOther(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	path, sound := rig.NewFaultyPath(t, rig.Storage(t)), filepath.Join(rig.Dir(t), "sound.img")
	rig.Leasefs(t, "init", sound, "sound", "--io-timeout", "1").Want(0)
	h := rig.Mount(t, path.Path, sound)
	doomed, safe := h.Hold("r"), h.Hold("../sound/r")
	path.Set(t, rig.Hang)
	rig.Start(t, `cd "$1"; ls . jobs; grep state jobs/.status; cat jobs/r`, h.Mountpoint).Want(1, "jobs\nsound\n", "jobs:\nr\n", "state ", "Input/output error")
	doomed.Want(143)
	rig.Start(t, `cd "$1"; flock -n sound/new cat sound/.status jobs/.status`, h.Mountpoint).Want(0, "state joined", "state failed")
	wantEqual(t, "the other lockspace's holder lives", safe.Running(), true)
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	rig.Start(t, `! mountpoint "$1"`, h.Mountpoint).Want(0)
	path.Set(t, rig.Healthy)
	h.Want(0)
}
