package e2e

import (
	"fmt"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestThreeDisksWorkWithoutOne(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	rig.NeedProgram(t, "sanlock")
	for name, fault := range map[string]rig.Fault{"failed": rig.Fail, "hung": rig.Hang} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			checkThreeDisks(t, fault)
		})
	}
}

func checkThreeDisks(t *testing.T, fault rig.Fault) {
	dir := layOut(t, rig.Dir(t), `for disk in a b c; do resource jobs r $disk 0 -n 4; done; echo 0 >counter`)
	rig.Init(t, dir+"/ids", "--format", "sanlock")
	var hosts []*rig.Host
	var disks [][]*rig.FaultyPath
	for id := 1; id <= 2; id++ {
		resource, paths := "jobs:r", []*rig.FaultyPath{}
		for _, disk := range []string{"a", "b", "c"} {
			paths = append(paths, rig.NewFaultyPath(t, dir+"/"+disk))
			resource += ":" + paths[len(paths)-1].Path + ":0"
		}
		// T is beyond the tests' patience, so no call can have waited for a hung disk.
		hosts = append(hosts, rig.StartMount(t, "-r", resource, "-s", fmt.Sprintf("jobs:%d:%s/ids:0", id, dir), "--io-timeout", "200"))
		disks = append(disks, paths)
	}
	one, two := hosts[0].Ready(), hosts[1].Ready()

	// Each host lacks another disk, so they have just one in common.
	disks[0][0].Set(t, fault)
	disks[1][2].Set(t, fault)
	var workers []*rig.Job
	for _, h := range hosts {
		workers = append(workers, rig.Start(t, `for i in {1..10}; do ( read -r n <"$2"; sleep 0.01; echo $((n + 1)) >"$2" ) 9>"$1" || exit; done`, h.Path("r"), dir+"/counter"))
	}
	for _, w := range workers {
		w.Want(0)
	}
	wantEqual(t, "the counter", rig.Read(dir+"/counter"), "20\n")

	rig.Start(t, `flock -s "$1" true`, one.Path("r")).Want(71, "No locks available")
	rig.Start(t, `cat "$1"`, one.Path(".lvb/r")).Want(1, "not supported")
	holder := rig.Start(t, `exec 9>"$1" || exit; flock -s 9 || echo refused; exec sleep 600`, one.Path("r")).AwaitOutput("refused")
	rig.Start(t, `cat "$1"; flock -n "$1" true`, two.Path("r")).Want(1, "state exclusive\nholder 1 1 ")

	// The disk that missed the grant comes back, and its stale copy does not win.
	disks[0][0].Set(t, rig.Healthy)
	disks[1][2].Set(t, rig.Healthy)
	disks[1][1].Set(t, fault)
	rig.Start(t, `flock -n "$1" true`, two.Path("r")).Want(1)
	holder.Signal(syscall.SIGKILL)
	rig.Start(t, `flock "$1" true`, two.Path("r")).Want(0)

	disks[0][0].Set(t, rig.Fail)
	disks[0][1].Set(t, rig.Fail)
	rig.Start(t, `flock -n "$1" true`, one.Path("r")).Want(71, "No locks available")
}
