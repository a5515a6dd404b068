package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestMountIsRefusedWhereTheKernelWouldAbortALongWait(t *testing.T) {
	t.Parallel()
	// Only the daemon's own mount namespace sees these settings.
	with := func(name, seconds string) string {
		return `exec unshare -m sh -ec 'mount -t tmpfs none /proc/sys/fs; mkdir /proc/sys/fs/fuse
			echo ` + seconds + ` >/proc/sys/fs/fuse/` + name + `; exec "$LEASEFS" "$@"' - "$@"`
	}
	storage := rig.Storage(t)
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		rig.StartMountBy(t, with(name, "600"), storage).Want(74, "fs.fuse."+name+" is 600", "sysctl")
	}
	browser := rig.StartMountBy(t, with("max_request_timeout", "600"), storage, "--read-only")
	joiner := rig.StartMountBy(t, with("max_request_timeout", "0"), storage)
	wantEqual(t, "a mount that takes no leases", rig.Label(rig.Read(browser.Ready().PathInside(".status")), "state"), "browsing")
	wantEqual(t, "with no limit", rig.Label(rig.Read(joiner.Ready().PathInside(".status")), "state"), "joined")
}
