package e2e

import (
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// mountThroughFaults gives a host its own way to each disk.
func mountThroughFaults(t *testing.T, disks []string, flags ...string) (h *rig.Host, ways []*rig.FaultyPath) {
	var paths []string
	for _, disk := range disks {
		ways = append(ways, rig.NewFaultyPath(t, disk))
		paths = append(paths, ways[len(ways)-1].Path)
	}
	return rig.Mount(t, paths[0], append(paths[1:], flags...)...), ways
}

// mountDisks mounts one lockspace's disks.
func mountDisks(t *testing.T, disks []string, flags ...string) *rig.Host {
	t.Helper()
	return rig.Mount(t, disks[0], slices.Concat(disks[1:], flags)...)
}

// wipe leaves a file as large as it was, and all zeros.
func wipe(t *testing.T, disk string) {
	rig.Start(t, `fallocate --punch-hole --length "$(stat -c %s "$1")" "$1"`, disk).Want(0)
}

func wantDiskShown(t *testing.T, h *rig.Host, disk, state string) {
	t.Helper()
	rig.Start(t, `"$LEASEFS" status "$1" | tr -s ' '`, h.Mountpoint).Want(0, "\n"+disk+" "+state)
}

func setAndAwaitLog(t *testing.T, h *rig.Host, way *rig.FaultyPath, fault rig.Fault, message string) {
	t.Helper()
	awaitLogAfter(t, h, message, way.Path, func() { way.Set(t, fault) })
}

// awaitLogAfter ignores earlier lines.
func awaitLogAfter(t *testing.T, h *rig.Host, message, disk string, cause func()) {
	t.Helper()
	words, earlier := message+`" lockspace=jobs disk=`+disk, len(h.Stderr())
	cause()
	rig.Eventually(t, "the log says "+words, func() bool { return strings.Contains(h.Stderr()[earlier:], words) })
}

func TestMountRidesOutAMinorityOfDisks(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]rig.Fault{"fails": rig.Fail, "hangs": rig.Hang} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disks, socket := rig.NativeDisks(t, 3, "--io-timeout", "2"), filepath.Join(rig.Dir(t), "metrics")
			other := mountDisks(t, disks)
			h, ways := mountThroughFaults(t, disks, "--metrics", socket, "--uuid", other.Label(".status", "uuid"))
			bad, good := ways[0].Path, ways[1].Path
			h.Await(".status", "disks_working", "3")
			inDir(t, h, `cat .status; findmnt -no SOURCE ..`).Want(0, "format native\ndisks 3\ndisks_working 3\n", "disk ok "+bad+"\n", bad+","+good+",")
			holder := h.Hold("r")

			setAndAwaitLog(t, h, ways[0], fault, "a disk has failed")
			inDir(t, h, `cat .status`).Want(0, "state joined\n", "disks_working 2\n", "disk failed "+bad+"\ndisk_problem ")
			wantDiskShown(t, h, bad, "failed")
			wantDiskShown(t, h, good, "ok")
			samples := scrape(t, "unix", socket, rig.Lockspace)
			wantEqual(t, "the metrics", [2]float64{samples["leasefs_disk_ok "+bad], samples["leasefs_disk_ok "+good]}, [2]float64{0, 1})
			inDir(t, h, `ls .. . .hosts && mkdir d && flock d/r sh -c 'echo v >.lvb/d/r' && cat d/r && rm -r d`).Want(0)
			inDir(t, other, `flock -n r true`).Want(1)

			setAndAwaitLog(t, h, ways[0], rig.Healthy, "a disk works again")
			h.Await(".status", "disks_working", "3")
			wantEqual(t, "the holder runs", holder.Running(), true)
			wantEqual(t, "the lockspace has failed", strings.Contains(h.Stderr(), "lockspace has failed"), false)

			setAndAwaitLog(t, h, ways[1], fault, "a disk has failed")
			unmount := rig.Leasefs(t, "umount", "--force", h.Mountpoint)
			h.AwaitLog("msg=left")
			inDir(t, other, `flock -n r true`).Want(0)
			ways[1].Set(t, rig.Healthy) // no process can exit in the middle of a call to it
			unmount.Want(0)
		})
	}
}

func TestMountThatLosesMostDisksStopsItsHoldersAndRejoins(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3)
	h, ways := mountThroughFaults(t, disks)
	other := mountDisks(t, disks)
	inDir(t, h, `mkdir d`).Want(0)
	holder := holdStubbornly(t, h, "d/r")
	ways[0].Set(t, rig.Fail)
	ways[2].Set(t, rig.Hang)
	succeed(t, other, "d/r", holder).Want(0)
	h.Await(".status", "state", "failed")
	inDir(t, h, `ls d; flock -n d/r true`).Want(71, "r\n")

	ways[0].Set(t, rig.Healthy)
	h.Await(".status", "state", "joined")
	inDir(t, h, `flock d/r true`).Want(0)
}

// With this T, one wait for the hung disks would outlast the test's patience.
func TestNothingWaitsForAMinorityThatHangs(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 5, "--ttl", endlessTTL)
	first, last := rig.NewFaultyPath(t, disks[0]), rig.NewFaultyPath(t, disks[4])
	disks[0], disks[4] = first.Path, last.Path
	early := mountDisks(t, disks)
	first.Set(t, rig.Hang)
	last.Set(t, rig.Hang)
	late := mountDisks(t, disks)
	for _, h := range []*rig.Host{early, late} {
		inDir(t, h, `for _ in {1..20}; do flock r sh -c 'echo x >>.lvb/r' || exit; done; touch new; rm new`).Want(0)
	}
	inDir(t, early, `wc -l <.lvb/r`).Want(0, "40\n")
	first.Set(t, rig.Healthy)
	last.Set(t, rig.Healthy)
	late.Await(".status", "disks_working", "5")
	if log := late.Stderr(); strings.Contains(log, "a disk has failed") {
		t.Errorf("a disk that was only slow is logged as failed:\n%s", log)
	}
}

func TestDiskThatLosesWritesDisturbsNoHolder(t *testing.T) {
	t.Parallel()
	for name, spoil := range map[string]func(t *testing.T, disk string){
		"wiped": wipe,
		"stale": func(t *testing.T, disk string) {
			rig.Start(t, `dd if="$1.copy" of="$1" bs=1M conv=notrunc,fsync`, disk).Want(0)
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disks, socket := rig.NativeDisks(t, 3, "--hosts", "4", "--resources", "8"), filepath.Join(rig.Dir(t), "metrics")
			bad := disks[1]
			h, other := mountDisks(t, disks, "--metrics", socket), mountDisks(t, disks)
			rig.Run(t, "cp", bad, bad+".copy")
			holder := h.Hold("r")
			inDir(t, h, `echo kept >.lvb/r`).Want(0)
			awaitRenewals(t, h, 2)

			awaitLogAfter(t, h, "a disk has failed", bad, func() { spoil(t, bad) })
			wantDiskShown(t, h, bad, "failed")
			wantDiskShown(t, h, disks[0], "ok")
			wantEqual(t, "the metric", scrape(t, "unix", socket, rig.Lockspace)["leasefs_disk_ok "+bad], 0)
			newcomer := mountDisks(t, disks)
			newcomer.Await(".status", "disks_working", "2")
			for _, rival := range []*rig.Host{other, newcomer} {
				inDir(t, rival, `flock new cat .lvb/r; flock -n r true`).Want(1, "kept\n")
			}
			rig.Leasefs(t, append([]string{"check"}, disks...)...).Want(1, bad, "leasefs replace")

			rig.Leasefs(t, "replace", h.Path(""), bad, bad).Want(0)
			h.Await(".status", "disks_working", "3")
			rig.Leasefs(t, append([]string{"check"}, disks...)...).Want(0, "2 resources: 0 problems")
			wantEqual(t, "the holder runs", holder.Running(), true)
		})
	}
}

// awaitRenewals is for a mount that has had fewer than ten.
func awaitRenewals(t *testing.T, h *rig.Host, more int) {
	count := func() int { l, _ := statusOf(t, h.Mountpoint); return len(l.Mount.Renewals) }
	before := count()
	rig.Eventually(t, "the mount renews", func() bool { time.Sleep(rig.T / 4); return count() >= min(before+more, 10) })
}
