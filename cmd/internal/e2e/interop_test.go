package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestSanlockReadsEveryGeometry(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "sanlock")
	for _, g := range []struct{ sector, align int }{{512, 1}, {4096, 1}, {4096, 2}, {4096, 4}, {4096, 8}} {
		z, a := fmt.Sprint(g.sector), fmt.Sprint(g.align, "M")
		t.Run(z+" "+a, func(t *testing.T) {
			dir := rig.Dir(t)
			rig.Start(t, `cd "$1"; for tool in sanlock "$LEASEFS"; do f=${tool##*/}.img; : >$f
				$tool direct init -s ls:0:$f:0 -o 3 -Z $2 -A $3; $tool direct init -r ls:r:$f:$3 -n 9 -Z $2 -A $3
				done; cmp sanlock.img leasefs.img`, dir, z, a).Want(0)

			storage := rig.Storage(t, "--sector-size", z, "--align", a)
			h := rig.Mount(t, storage, "--host-id", "3")
			rig.Start(t, `cd "$1"; touch gone; rm gone`, h.Path("")).Want(0)
			h.Hold("r")
			offset := fmt.Sprint(4 * g.align * mib)
			rig.Start(t, `sanlock direct lookup -x "jobs:$1:$2" -e r`, storage, fmt.Sprint(g.align*mib)).Want(0, "name r offset "+offset)
			rig.Start(t, `sanlock direct read_leader -s "jobs:3:$1:0"`, storage).Want(0, "owner_id 3\n", "io_timeout 1\n")
			leader := rig.Start(t, `sanlock direct read_leader -r "jobs:r:$1:$2"`, storage, offset).Want(0, "done 0\n", "owner_id 3\n").Stdout
			rig.Start(t, `cat "$1"`, h.Path("r")).Want(0, strings.TrimPrefix(leader, "read_leader done 0\n")+"state exclusive")

			rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
			rig.Start(t, `diff <(sanlock direct dump "$1:0:64M" -f 2) <("$LEASEFS" direct dump "$1:0:64M" -f 2)`, storage).Want(0)
		})
	}
}

func TestSanlockAndLeasefsExcludeEachOther(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	sanlock := rig.StartSanlock(t, "peer")
	joining := sanlock.Client("add_lockspace", "-s", "jobs:2:"+storage+":0", "-o", "1")
	h := rig.Mount(t, storage, "--host-id", "1")
	joining.Want(0)
	rig.StartMount(t, storage, "--host-id", "2").Want(69, `in use by "peer"`)

	client := sanlock.Client("command", "-c", "/bin/sleep", "600")
	pid := fmt.Sprint(client.PID)
	rig.Eventually(t, "the client is registered", func() bool { return sanlock.Client("inquire", "-p", pid).Wait().Status == 0 })
	resource, index := fmt.Sprintf("jobs:r:%s:%d", storage, firstResource), fmt.Sprintf("jobs:%s:%d", storage, mib)

	for _, mode := range []struct{ suffix, state string }{{"", "exclusive"}, {":SH", "shared"}} {
		holder := h.Hold("r")
		sanlock.Client("acquire", "-r", resource+mode.suffix, "-p", pid).Want(1, "acquire done -243")
		holder.Signal(syscall.SIGKILL)
		h.Await("r", "state", "free")

		sanlock.Client("acquire", "-r", resource+mode.suffix, "-p", pid).Want(0)
		rig.Start(t, `cat "$1"; flock -n "$1" true`, h.Path("r")).Want(1, "state "+mode.state+"\nholder 2 1 live peer\n")
		waiter := rig.Start(t, `exec flock "$1" true`, h.Path("r")).AwaitBlocked()
		sanlock.Client("release", "-r", resource, "-p", pid).Want(0)
		waiter.Want(0)
	}
	wantEqual(t, "the W that sanlock is given", h.Label(".hosts/2", "fence_timeout"), "60")

	// Each changes the index after the other, and tokens outlive sanlock's changes.
	rig.Start(t, `rm "$1"`, h.Path("r")).Want(0)
	ledger := readSector(t, storage, mib)
	sanlock.Client("create", "-x", index, "-e", "theirs").Want(0)
	rig.Start(t, `flock -n "$1" cat "$1"`, h.Path("theirs")).Want(0, "num_hosts 2000", "state exclusive")
	h.Await("theirs", "state", "free")
	sanlock.Client("delete", "-x", index, "-e", "theirs").Want(0)
	rig.Start(t, `cat "$1"`, h.Path("theirs")).Want(1, "No such file")
	wantEqual(t, "the header's sector is unchanged", string(readSector(t, storage, mib)) == string(ledger), true)
}
