package e2e

import (
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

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
			first, _ := strconv.Atoi(h.old.Label("r", "token"))
			localWaiter := rig.Start(t, `exec flock "$1" echo granted`, h.old.Path("r")).AwaitBlocked()
			tc.fail(h)

			granted := h.finish(waiter)
			after, before, left := slot.last()
			if timely := granted.Sub(after) >= dead && granted.Sub(before) <= dead+3*rig.T; !timely && !(left && tc.mayLeave) {
				t.Errorf("the lease moved %v to %v after the last renewal", granted.Sub(before), granted.Sub(after))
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
			last := rig.Start(t, `flock -n "$1" cat "$1"`, h.old.Path("r")).Want(0, "holder 1 2 live")
			wantEqual(t, "the token has risen twice", tokenIn(t, last.Stdout) >= first+2, true)
		})
	}
}

func TestMountAfterACrashFirstStopsWhatIsLeft(t *testing.T) {
	t.Parallel()
	h := newHandover(t, nil)
	h.start(`exec 9>"$1" || exit; family; tick`).Signal(syscall.SIGKILL)
	crashWhole(t, h.old)

	h.old.Restart()
	rig.Start(t, `flock "$1" sh -c 'echo new >>"$0"' "$2"`, h.old.Path("r"), h.log).Want(0)
	wantOldBeforeNew(t, h.log)
	h.old.AwaitLog("an earlier mount died with leases held")
	if !rig.Native() {
		h.old.AwaitLog("has not given up host ID 1; watching for up to 10s")
	}
}

func TestLosingTheSlotKillsAtOnce(t *testing.T) {
	t.Parallel()
	type loss struct{ script, afterwards string }
	for name, tc := range rig.ByFormat(map[string]loss{
		"wiped":       {`dd if=/dev/zero of="$1" bs=1M count=1 conv=notrunc oflag=direct`, "blank"},
		"reformatted": {`dd if="$2" of="$1" bs=1M count=1 conv=notrunc oflag=direct`, "formatted again"},
	}, map[string]loss{
		"overwritten": {`dd if="$1" of="$1" skip=1 count=1 conv=notrunc iflag=direct oflag=direct`, "was overwritten"},
		"reformatted": {`"$LEASEFS" direct init -s "jobs:0:$1:0" -o 1`, "formatted again"},
	}) {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			storage, another := rig.Storage(t), rig.Storage(t)
			other := rig.StartMount(t, storage, "--host-id", "2")
			h := rig.Mount(t, storage, "--host-id", "1", "--fence-timeout", "60")
			other.Ready().Signal(syscall.SIGKILL)
			holder := rig.Start(t, `trap '' TERM; exec 9>"$1"; echo held; exec sleep 600`, h.Path("r")).AwaitOutput("held")
			// Just after a renewal: none is about to undo it, and the next is furthest off.
			watchSlot(t, storage)
			rig.Start(t, tc.script, storage, another).Want(0)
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
	// The native format frees the leases of this machine's dead daemons at once.
	first := rig.StartMountBy(t, rig.ByFormat(elsewhere, `exec "$LEASEFS" "$@"`), storage, "--host-id", "1", "--host-name", "first").Ready()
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
	rig.InitNamed(t, sound, "sound")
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
