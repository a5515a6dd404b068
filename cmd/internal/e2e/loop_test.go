package e2e

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func usesDirectIO(loop string) bool {
	return rig.Read("/sys/block/"+filepath.Base(loop)+"/loop/dio") == "1\n"
}

// wantNoRepair is for storage that must not be written. In the native format check never does.
func wantNoRepair(t *testing.T, storage string, refusal []string) {
	t.Helper()
	rig.Leasefs(t, "check", "--repair", storage).Want(rig.ByFormat(0, 65), rig.ByFormat([]string{"0 repaired"}, refusal)...)
}

func TestCachedLoopDevicesAreSwitchedToDirectIO(t *testing.T) {
	t.Parallel()
	file := rig.Blank(t, 16*mib)
	rig.Init(t, file)
	// Each has the page cache of its own way to the file, as two NFS clients would.
	a, b := rig.CachedLoop(t, rig.CachingPath(t, file)), rig.CachedLoop(t, rig.CachingPath(t, file))
	rig.Leasefs(t, "check", a).Want(0)
	wantEqual(t, "direct I/O after only reading", usesDirectIO(a), false)
	rig.Run(t, "cksum", a, b)
	first, second := rig.Mount(t, a), rig.Mount(t, b)
	first.Hold("r")
	inMount(t, second, `flock -n jobs/r true`).Want(1)
	wantEqual(t, "direct I/O", usesDirectIO(a) && usesDirectIO(b), true)
}

func TestALoopDeviceIsFoundBeneathOthers(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "addpart")
	bottom := rig.CachedLoop(t, rig.CachingPath(t, rig.Blank(t, 16*mib)), "--partscan")
	rig.Run(t, "addpart", bottom, "1", "2048", "16384")
	rig.Init(t, rig.Loop(t, bottom+"p1", 512))
	wantEqual(t, "direct I/O", usesDirectIO(bottom), true)
}

func TestALoopDeviceThatMustCacheIsRefusedUnlessItsFileIsLocal(t *testing.T) {
	t.Parallel()
	// 512-byte sectors cannot go directly to storage with larger ones.
	image := rig.Blank(t, 16*mib)
	rig.Init(t, image)
	cached := rig.CachedLoop(t, rig.Loop(t, image, 4096), "--sector-size", "512")
	before := rig.Run(t, "cksum", image)
	words := []string{"unsafe for leases", "page cache", "losetup --direct-io=on"}
	rig.StartMount(t, cached).Want(65, words...)
	rig.Leasefs(t, "init", "--force", cached, "jobs").Want(65, words...)
	wantNoRepair(t, cached, words)
	rig.Leasefs(t, "direct", "init", "-s", "jobs:0:"+cached+":0").Want(1, words...)
	rig.StartMount(t, rig.SanlockStorage(t), "-r", "jobs:r:"+cached+":3145728").Want(65, words...)
	wantEqual(t, "the tree", tree(t, rig.Mount(t, cached, "--read-only")), "jobs/")
	wantEqual(t, "the image", rig.Run(t, "cksum", image), before)

	local := rig.Ext4(t, 64*mib, 4096, "rw") + "/image"
	rig.Run(t, "truncate", "-s", "8M", local)
	device := rig.CachedLoop(t, local, "--sector-size", "512")
	rig.Must(t, os.Remove(local)) // the device still tells where it was
	rig.Init(t, device)
	wantEqual(t, "direct I/O", usesDirectIO(device), false)
}

func TestSectorsTooSmallForTheStorageFailTheMount(t *testing.T) {
	t.Parallel()
	ours := rig.Blank(t, 8*mib)
	uuid := strings.TrimSpace(rig.Leasefs(t, "init", ours, "jobs", "--format", rig.Format()).Want(0).Stdout)
	device := rig.Loop(t, ours, 4096)
	const sizes = "the lockspace has 512-byte sectors, and the storage has 4096"
	rig.StartMount(t, device).Want(65, sizes)
	rig.StartMount(t, device, "--create", "jobs").Want(65, sizes)
	rig.StartMount(t, device, "--uuid", uuid).Want(65, sizes)
	rig.StartMount(t, device, "--uuid", "00000000-0000-4000-8000-000000000000").Want(65, sizes, "with UUID "+uuid)
	rig.StartMount(t, rig.Loop(t, image(t, "lockspace-512-1m"), 4096)).Want(65, sizes)
}

func TestADeviceTooSmallForTheDefaultSaysWhatFits(t *testing.T) {
	t.Parallel()
	device := rig.Loop(t, rig.Blank(t, 4*mib), 4096)
	rig.Leasefs(t, "init", device, "jobs", "--format", rig.Format()).Want(65, rig.ByFormat("fewer hosts", "--align 1M"))
	rig.Init(t, device, rig.ByFormat([]string{"--hosts", "8"}, []string{"--align", "1M"})...)
}
