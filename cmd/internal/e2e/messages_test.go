package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestMessagesKeepPathsPlain(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	for _, args := range [][]string{{"init", dir + "/" + oddNote, "jobs"}, {"init", dir + "/" + oddNote, "again"}, {"umount", dir + "/" + oddNote}} {
		said := rig.Leasefs(t, args...).Wait().Stderr
		if wantPlain(t, args[0], said); !strings.Contains(said, shownNote) || strings.Count(said, "\n") != strings.Count("\n"+said, "\nleasefs: ") {
			t.Errorf("%s said %q", args[0], said)
		}
	}
}

func TestWrongPathOnAMountIsExplained(t *testing.T) {
	t.Parallel()
	h := rig.Mount(t, rig.Storage(t), "--read-only")
	rig.Leasefs(t, "check", h.Mountpoint).Want(65, "is on a leasefs mount; check takes the storage")
	rig.Leasefs(t, "status", h.Path("missing")).Want(64, "status "+h.Mountpoint+" shows what there is")
	h.Signal(syscall.SIGKILL)
	h.Wait()
	for _, path := range []string{h.Mountpoint, h.Path("r"), h.Mountpoint + "/never-looked-up/r"} {
		rig.Leasefs(t, "status", path).Want(74, "has died; run the same mount command")
	}
}
