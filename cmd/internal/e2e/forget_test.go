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

func TestKilledDaemonKeepsItsSlotWhileItsWriteIsStuck(t *testing.T) {
	t.Parallel()
	h := newHandover(t, nil)
	h.path.Set(t, rig.HangWrites)
	time.Sleep(2 * rig.T) // for a renewal
	h.old.Signal(syscall.SIGKILL)
	if rig.Native() { // where the next user of the ID has a slot of its own
		next := rig.Mount(t, h.storage, "--host-id", "1")
		rig.Leasefs(t, "umount", next.Mountpoint).Want(0)
	} else {
		rig.Leasefs(t, "mount", "--host-id", "1", h.storage, rig.Dir(t)).Want(69, "a write stuck in its kernel")
	}
	h.path.Set(t, rig.Healthy)
	h.old.Wait()
	h.old.Restart()
}
