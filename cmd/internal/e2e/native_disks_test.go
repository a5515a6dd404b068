package e2e

import (
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/leasefs/leasefs/lease"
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

func TestMountRidesOutAMinorityOfDisks(t *testing.T) {
	t.Parallel()
	for name, fault := range map[string]rig.Fault{"fails": rig.Fail, "hangs": rig.Hang} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disks, socket := formatNative(t, 3, lease.FormatOptions{IOTimeout: 2 * rig.T, Resources: 100}), filepath.Join(rig.Dir(t), "metrics")
			other := rig.Mount(t, disks[0], disks[1:]...)
			h, ways := mountThroughFaults(t, disks, "--metrics", socket, "--uuid", other.Label(".status", "uuid"))
			bad, good := ways[0].Path, ways[1].Path
			inDir(t, h, `cat .status; findmnt -no SOURCE ..`).Want(0, "format native\ndisks 3\ndisks_working 3\n", "disk ok "+bad+"\n", bad+","+good+",")
			holder := h.Hold("r")

			ways[0].Set(t, fault)
			h.AwaitLog(`a disk has failed" lockspace=jobs disk=` + bad)
			inDir(t, h, `cat .status`).Want(0, "state joined\n", "disks_working 2\n", "disk failed "+bad+"\ndisk_problem ")
			samples := scrape(t, "unix", socket, rig.Lockspace)
			wantEqual(t, "the metrics", [2]float64{samples["leasefs_disk_ok "+bad], samples["leasefs_disk_ok "+good]}, [2]float64{0, 1})
			inDir(t, h, `ls .. . .hosts && mkdir d && flock d/r sh -c 'echo v >.lvb/d/r' && cat d/r && rm -r d`).Want(0)
			inDir(t, other, `flock -n r true`).Want(1)

			ways[0].Set(t, rig.Healthy)
			h.AwaitLog(`a disk works again" lockspace=jobs disk=` + bad)
			h.Await(".status", "disks_working", "3")
			wantEqual(t, "the holder runs", holder.Running(), true)
			wantEqual(t, "the lockspace has failed", strings.Contains(h.Stderr(), "lockspace has failed"), false)

			ways[1].Set(t, fault)
			h.AwaitLog(`a disk has failed" lockspace=jobs disk=` + good)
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
	disks := formatNative(t, 3, lease.FormatOptions{IOTimeout: rig.T, Resources: 100})
	h, ways := mountThroughFaults(t, disks)
	other := rig.Mount(t, disks[0], disks[1:]...)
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
