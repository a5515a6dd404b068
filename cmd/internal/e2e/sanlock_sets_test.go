package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// onDisks is the -r of resource r at the start of those files.
func onDisks(dir string, files ...string) string {
	resource := "jobs:r"
	for _, file := range files {
		if !strings.HasPrefix(file, "/") {
			file = dir + "/" + file
		}
		resource += ":" + file + ":0"
	}
	return resource
}

func startWithDisks(t *testing.T, dir string, id int, files ...string) *rig.Host {
	return rig.StartMount(t, "-r", onDisks(dir, files...), "-s", fmt.Sprintf("jobs:%d:%s/ids:0", id, dir))
}

func TestOneDiskOfASetIsNoResource(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]string{
		"by leasefs":            `"$LEASEFS" direct init`,
		"by sanlock":            `sanlock direct init`,
		"4096-byte, by sanlock": `sanlock direct init -Z 4096 -A 2M`,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := layOut(t, rig.Dir(t), `space jobs ids; touch a b c; `+format+` -r jobs:r:a:0:b:0:c:0 -n 8`)
			scanner := rig.StartMount(t, dir+"/ids", dir+"/a", "--host-id", "2")
			rig.Start(t, `cat "$1"`, scanner.Ready().Path("r")).Want(0)
			startWithDisks(t, dir, 1, "a", "b", "c").Ready()
			rig.Start(t, `flock -n "$1" true`, scanner.Path("r")).Want(71, "No locks available")
			rig.Start(t, `cat "$1"`, scanner.Path("r")).Want(0, "state damaged", "one of the resource's 3 disks", "with -r")
			startWithDisks(t, dir, 3, "a").Want(65, "one of the resource's 3 disks")
			startWithDisks(t, dir, 3, "a", "b").Want(65, "one of the resource's 3 disks")
		})
	}
}

func TestMixtureOfDisksIsNotMounted(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space jobs ids; touch a b c x y z
		"$LEASEFS" direct init -r jobs:r:a:0:b:0:c:0; "$LEASEFS" direct init -r jobs:r:x:0:y:0:z:0
		for disk in fresh new used; do resource jobs r $disk; done
		sanlock direct acquire -r jobs:r:used:0 -i 9 -g 1`)
	before := checksums(t, dir)
	startWithDisks(t, dir, 1, "a", "b", "z").Want(65, "another set")
	startWithDisks(t, dir, 1, "a", "b", "fresh").Want(65, "fresh at offset 0 was not formatted with")
	startWithDisks(t, dir, 1, "a", "missing", "used").Want(65, "used at offset 0 was not formatted with")
	startWithDisks(t, dir, 1, "fresh", "new", "used").Want(65, "used at offset 0 has had a grant")
	wantEqual(t, "the checksums", checksums(t, dir), before)
}

func TestLoopDeviceAndItsFileAreOneDisk(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space jobs ids; resource jobs r a; resource jobs r b`)
	loop := rig.Loop(t, dir+"/a", 512)
	startWithDisks(t, dir, 1, "a", loop, "b").Want(65, "is the same disk as")
	rig.Leasefs(t, "direct", "acquire", "-i", "1", "-g", "1", "-r", onDisks(dir, "a", loop, "b")).Want(1, "done -222")
	rig.Leasefs(t, "direct", "init", "-r", onDisks(dir, "a", loop, "b")).Want(1, "done -22\n", "are one disk")
}

func TestDiskThatIsOpenedLaterMustBeAMember(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	dir := layOut(t, rig.Dir(t), `space jobs ids; touch a b c; "$LEASEFS" direct init -r jobs:r:a:0:b:0:c:0 -n 8; rm c`)
	path := rig.NewFaultyPath(t, dir+"/a")
	h := startWithDisks(t, dir, 1, path.Path, "b", "c").Ready()
	layOut(t, dir, `resource jobs r fresh 0 -n 8; cp fresh c`)
	rig.Start(t, `flock -n "$1" true`, h.Path("r")).Want(0)
	path.Set(t, rig.Fail)
	rig.Start(t, `flock -n "$1" true`, h.Path("r")).Want(71, "No locks available")
	h.AwaitLog("was not formatted with the other disks")
	path.Set(t, rig.Healthy)
	rig.Run(t, "cmp", dir+"/fresh", dir+"/c")
}

func TestSanlockSharesAMarkedSet(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	for name, program := range map[string]string{"formatted with marks": `"$LEASEFS"`, "marked while sanlock holds it": "sanlock"} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := layOut(t, rig.Dir(t), `space jobs ids; touch a b c; `+program+` direct init -r jobs:r:a:0:b:0:c:0 -n 8`)
			resource, daemon := onDisks(dir, "a", "b", "c"), rig.StartSanlock(t, "peer")
			daemon.Client("add_lockspace", "-s", "jobs:2:"+dir+"/ids:0", "-o", "1").Want(0)
			theirs := daemon.NewHolder()
			theirs.Do("acquire", resource).Want(0)
			h := startWithDisks(t, dir, 1, "a", "b", "c").Ready()
			rig.Start(t, `flock -n "$1" true`, h.Path("r")).Want(1)
			theirs.Do("release", resource).Want(0)

			ours := h.Hold("r")
			theirs.Do("acquire", resource).Want(1)
			ours.Signal(syscall.SIGKILL)
			h.Await("r", "state", "free")
			theirs.Do("acquire", resource).Want(0)
			theirs.Do("release", resource).Want(0)
			rig.Start(t, `flock -n "$1" true`, startWithDisks(t, dir, 3, "c", "b", "a").Ready().Path("r")).Want(0)
			startWithDisks(t, dir, 4, "c").Want(65, "one of the resource's 3 disks")
		})
	}
}
