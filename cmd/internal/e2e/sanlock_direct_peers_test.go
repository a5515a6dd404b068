package e2e

import (
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestDirectBesideAMountAndASanlockDaemon(t *testing.T) {
	t.Parallel()
	storage := rig.SanlockStorage(t)
	mount, sanlock := rig.StartMount(t, storage, "--host-id", "1"), rig.StartSanlock(t, "peer")
	direct := func(command string) *rig.Job {
		return rig.Leasefs(t, strings.Fields("direct "+strings.ReplaceAll(command, "@", storage))...)
	}
	joining := direct("acquire_id -s jobs:3:@:0 -o 255")
	sanlock.Client("add_lockspace", "-s", "jobs:2:"+storage+":0", "-o", "1").Want(0)
	joining.Want(0)
	holder := mount.Ready().Hold("r")

	direct("acquire_id -s jobs:2:@:0 -e peer").Want(1, "acquire_id done -262\n", `in use by "peer"`)
	direct("acquire -r jobs:r:@:3M -i 3 -g 1").Want(1, "acquire done -241\n", "held by host 1")
	direct("release -r jobs:r:@:3M").Want(1, "release done -243\n", "--force")
	holder.SignalGroup(syscall.SIGKILL)
	mount.Await("r", "state", "free")

	direct("acquire -r jobs:r:@:3M -i 3 -g 1").Want(0)
	rig.Start(t, `flock -n "$1" true`, mount.Path("r")).Want(1)
	direct("release -r jobs:r:@:3M --force").Want(0, "release done 0\n")
	sanlock.Client("command", "-r", "jobs:r:"+storage+":3145728", "-c", "/bin/echo", "ran").Want(0, "ran")
	rig.Start(t, `flock "$1" cat "$1"`, mount.Path("r")).Want(0, "\ntoken 4\n")
}

func TestDirectOnADeviceWith4096ByteSectors(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "sanlock")
	rig.Start(t, `set -e; r="-r ls:r:$1:24M" s="-s ls:2:$1:0" x="-x ls:$1:8M"
		for action in "init $s -o 1" "format $x" "init $r" "rebuild $x" "acquire_id $s -o 1" "acquire $r -i 2 -g 1" "release_id $s" "release $r"; do
			"$LEASEFS" direct $action
		done
		echo extra2 7 | "$LEASEFS" direct write_leader $s -F /dev/stdin >/dev/null
		sanlock direct read_leader $s; sanlock direct lookup $x -e r; sanlock direct dump "$1:24M"`,
		rig.Loop(t, rig.Blank(t, 32*mib), 4096),
	).Want(0, "sector_size 4096\n", "extra2 7\n", "name r offset 25165824\n", " r 0000000000 0002 0001 1\n")
}
