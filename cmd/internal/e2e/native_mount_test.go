package e2e

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// With this T, a join delay would outlast the test's patience.
func TestDisksAreMountedInAnyOrderAndWithoutAMinority(t *testing.T) {
	t.Parallel()
	d := rig.NativeDisks(t, 3, "--ttl", endlessTTL)
	missing := d[0] + ".missing"
	mountDisks(t, d).Hold("r")
	for _, tc := range []struct {
		disks   []string
		working string
	}{
		{[]string{d[2], d[0], d[1]}, "3"},
		{[]string{d[2], d[1]}, "2"},
		{[]string{missing, d[1], d[2]}, "2"},
		{[]string{d[0], rig.Blank(t, mib), d[2]}, "2"},
	} {
		h := mountDisks(t, tc.disks)
		h.Await(".status", "disks_working", tc.working)
		inDir(t, h, `flock -n free echo granted; flock -n r true`).Want(1, "granted")
	}
	browser := mountDisks(t, d[1:], "--read-only")
	inDir(t, browser, `cat r; flock -n free true`).Want(65, "state exclusive\n", "Read-only")
}

func TestDiskThatComesLateIsUsed(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3)
	rig.Must(t, os.Rename(disks[0], disks[0]+".away"))
	h := mountDisks(t, disks)
	holder := h.Hold("r")
	h.AwaitLog(`a disk has failed" lockspace=jobs disk=` + disks[0])
	rig.Must(t, os.Rename(disks[0]+".away", disks[0]))
	h.Await(".status", "disks_working", "3")
	awaitRenewals(t, h, 1)
	inDir(t, mountDisks(t, disks[:2]), `flock -n r true`).Want(1)
	wantEqual(t, "the holder runs", holder.Running(), true)
}

func TestMountRefusesTooFewDisksAndMixtures(t *testing.T) {
	t.Parallel()
	d, twins, five := rig.NativeDisks(t, 3), rig.NativeDisks(t, 3), rig.NativeDisks(t, 5)
	rig.Run(t, "cp", d[0], d[0]+".copy")
	for _, tc := range []struct {
		args  []string
		words string
	}{
		{d[:1], "needs 2 of its 3 disks, and has 1"},
		{five[:2], "needs 3 of its 5 disks, and has 2"},
		{[]string{d[0], d[0], d[0]}, "needs 2 of its 3 disks, and has 1"},
		{[]string{d[0], d[0] + ".missing", rig.Blank(t, mib)}, "needs 2 of its 3 disks, and has 1"},
		{[]string{d[0], d[0] + ".copy"}, d[0] + ".copy"},
		{[]string{d[0], d[1], twins[2]}, twins[2]},
		{[]string{d[0], d[1], rig.NativeDisks(t, 1)[0]}, "mount different lockspaces apart"},
		{[]string{d[0], d[1], rig.SanlockStorage(t)}, "mount different lockspaces apart"},
		{[]string{d[0], d[1], "--uuid", "00000000-0000-4000-8000-000000000000"}, "not 00000000-"},
		{[]string{d[0], d[0] + ".b", d[0] + ".c", "--create", "jobs", "--format", "native"}, `holds lockspace "jobs"`},
	} {
		rig.StartMount(t, tc.args[0], tc.args[1:]...).Want(65, tc.words)
	}
}

func TestRacingCreatorsOfThreeDisksShareOneLockspace(t *testing.T) {
	t.Parallel()
	t.Run("new", func(t *testing.T) { raceToCreate(t, "true") })
	t.Run("blank", func(t *testing.T) { raceToCreate(t, "touch a b c") })
}

func raceToCreate(t *testing.T, prepare string) {
	dir := rig.Dir(t)
	rig.Start(t, `cd "$1"; `+prepare, dir).Want(0)
	var hosts []*rig.Host
	for _, names := range []string{"abc", "cba", "bca"} {
		path := func(i int) string { return filepath.Join(dir, names[i:i+1]) }
		hosts = append(hosts, rig.StartMount(t, path(0), path(1), path(2), "--create", "jobs", "--format", "native", "--ttl", "30"))
	}
	hosts[0].Ready().Hold("r")
	for _, h := range hosts[1:] {
		h.Ready().Await(".status", "disks_working", "3")
		inDir(t, h, `flock -n r true`).Want(1)
	}
	wantFiles(t, dir, "a b c")
}

func TestFstabAndTheUnitNameSeveralDisks(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3)
	rig.OnMachine(t, `install_leasefs; mkdir /mnt/{fstab,unit}
		echo "$2.missing /mnt/fstab fuse.leasefs storage=$3,storage=$4,ttl=20,log-file=$PWD/log 0 0" >fstab
		mount -T fstab -a; mount -T fstab -a; grep -c /mnt/fstab /proc/self/mounts
		STORAGE="$2 $3 $4" MOUNTPOINT=/mnt/unit OPTIONS='--ttl 30'
		eval "exec $1" &
		await grep -qsx 'state joined' /mnt/unit/jobs/.status
		grep -hE '^(io_timeout|disks) ' /mnt/{fstab,unit}/jobs/.status
		flock /mnt/unit/jobs/r flock -n /mnt/fstab/jobs/r true || echo excluded`, append([]string{unitSetting("ExecStart")}, disks...)...).
		Want(0, "1\nio_timeout 1\ndisks 3\nio_timeout 2\ndisks 3\nexcluded\n")
}
