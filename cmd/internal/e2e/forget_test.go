package e2e

import (
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// elsewhere runs leasefs on what it takes for another machine.
const elsewhere = `exec unshare --uts sh -c 'hostname elsewhere && exec "$LEASEFS" "$@"' sh "$@"`

func TestSilentHostsIDIsNotAnotherMachinesUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t, "--hosts", "1")
	gone := rig.StartMountBy(t, elsewhere, storage, "--host-name", "web2").Ready()
	rig.Leasefs(t, "forget", storage, "1").Want(69, `host 1 ("web2") is alive`)
	gone.Signal(syscall.SIGKILL)
	gone.Wait()
	rig.Leasefs(t, "mount", storage, rig.Dir(t)).Want(69, `"web2"`, "leasefs forget", "none of the 1 host IDs is free")
	rig.Leasefs(t, "mount", "--host-id", "1", "--host-name", "web2", storage, rig.Dir(t)).Want(69, "leasefs forget")
	acquire := rig.Leasefs(t, "direct", "acquire_id", "-s", "jobs:1:"+storage+":0")
	acquire.Want(1, "-262", "leasefs forget")

	rig.Leasefs(t, "forget", storage, "web2").Want(0, "watching for up to 10s", "host ID 1 is free\n")
	rig.Leasefs(t, "forget", storage, "1").Want(0, "host ID 1 is free\n")
	rig.Mount(t, storage)
}

func TestForgetRefusesBadInput(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	rig.Init(t, dir)
	h := rig.Mount(t, dir, "--host-id", "1")
	rig.Leasefs(t, "init", dir, "reports").Want(0)
	rig.Leasefs(t, "forget", dir).Want(64, "STORAGE and HOST")
	rig.Leasefs(t, "forget", dir, "1").Want(64, `"jobs" and "reports"`, "--lockspace")
	rig.Leasefs(t, "forget", dir, "--lockspace", "jobs", "2").Want(64, `no host with the ID or name "2"`)
	rig.Leasefs(t, "forget", h.Path(""), "1").Want(64, "give its storage")
	rig.Leasefs(t, "forget", filepath.Join(dir, "missing"), "1").Want(65, "missing")
	rig.Leasefs(t, "forget", rig.Blank(t, mib), "1").Want(65, "not a lockspace")
	wantEqual(t, "the host", h.Label(".status", "state"), "joined")
}

func TestKilledDaemonKeepsItsIDWhileItsWriteIsStuck(t *testing.T) {
	t.Parallel()
	h := newHandover(t, nil)
	h.path.Set(t, rig.HangWrites)
	time.Sleep(2 * rig.T) // for a renewal
	h.old.Signal(syscall.SIGKILL)
	rig.Leasefs(t, "mount", "--host-id", "1", h.storage, rig.Dir(t)).Want(69, "a write stuck in its kernel")
	h.path.Set(t, rig.Healthy)
	h.old.Wait()
	h.old.Restart()
}

func TestMountAfterACrashFreesTheIDThatItLeftBehind(t *testing.T) {
	t.Parallel()
	h := rig.Cluster(t, 1)[0]
	old := h.Label(".status", "host_id")
	h.Signal(syscall.SIGKILL)
	h.Wait()
	h.Restart().Await(".hosts/"+old, "state", "free")
}
