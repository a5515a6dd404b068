package e2e

import (
	"encoding/json"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestSilentHostsIDIsNotAnotherMachinesUntilItIsForgotten(t *testing.T) {
	t.Parallel()
	storage := rig.SanlockStorage(t, "--hosts", "1")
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

func TestMountAfterACrashFreesTheIDThatItLeftBehind(t *testing.T) {
	t.Parallel()
	h := rig.SanlockCluster(t, 1)[0]
	old := h.Label(".status", "host_id")
	h.Signal(syscall.SIGKILL)
	h.Wait()
	h.Restart().Await(".hosts/"+old, "state", "free")
}

func TestCreationOutlastsAHostThatDiedWithTheIndex(t *testing.T) {
	t.Parallel()
	storage := rig.SanlockStorage(t)
	path := rig.NewFaultyPath(t, storage)
	hosts := rig.Mounts(t, path.Path, storage)
	path.SetAt(t, rig.Fail, firstResource)
	rig.Start(t, `touch "$1"`, hosts[0].Path("lost")).Want(1, "No locks available")

	creator := rig.Start(t, `exec 9>"$1" && echo made`, hosts[1].Path("new")).AwaitBlocked()
	// It waits in a way that leaves the directory usable.
	rig.Start(t, `ls -a "$1"`, hosts[1].Path("")).Want(0, ".status")
	wantEqual(t, "the creator is still waiting", creator.Running(), true)
	creator.Want(0, "made")
}

// The daemon's stderr is the terminal at first, and then the log's file. Only this format's join has a wait to tell of.
func TestLaterJoinLeavesTheLogJSON(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	dir, tty := rig.Dir(t), rig.NewTerminal(t)
	t.Cleanup(func() { rig.Leasefs(t, "umount", dir+"/mnt").Wait() })
	rig.Start(t, `set -e; cd "$1"; mkdir share mnt; "$LEASEFS" init --format sanlock --io-timeout 1 share first
		"$LEASEFS" mount --log-file log --log-format json share mnt 2>"$2"
		"$LEASEFS" init --format sanlock --io-timeout 1 share later`, dir, tty.Path).Want(0)
	tty.Await("claimed host ID")
	rig.Eventually(t, "the later one is joined", func() bool { return strings.Count(rig.Read(dir+"/log"), `"msg":"joined"`) == 2 })
	for line := range strings.Lines(rig.Read(dir + "/log")) {
		wantEqual(t, line, json.Valid([]byte(line)), true)
	}
}
