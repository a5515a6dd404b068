package e2e

import (
	"encoding/json"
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
		if wantPlain(t, args[0], said); !strings.Contains(said, shownNote) || strings.Count(said, "\n") != 1 {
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

// The daemon's stderr is the terminal at first, and then the log's file.
func TestLaterJoinLeavesTheLogJSON(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	dir, tty := rig.Dir(t), rig.NewTerminal(t)
	t.Cleanup(func() { rig.Leasefs(t, "umount", dir+"/mnt").Wait() })
	rig.Start(t, `set -e; cd "$1"; mkdir share mnt; "$LEASEFS" init --io-timeout 1 share first
		"$LEASEFS" mount --log-file log --log-format json share mnt 2>"$2"
		"$LEASEFS" init --io-timeout 1 share later`, dir, tty.Path).Want(0)
	tty.Await("claimed host ID")
	rig.Eventually(t, "the later one is joined", func() bool { return strings.Count(rig.Read(dir+"/log"), `"msg":"joined"`) == 2 })
	for line := range strings.Lines(rig.Read(dir + "/log")) {
		wantEqual(t, line, json.Valid([]byte(line)), true)
	}
}
