package e2e

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestCrashedMachinesAreNoticedAndForgotten(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3, "--hosts", "8")
	command := func(name string, args ...string) *rig.Job {
		return rig.Leasefs(t, slices.Concat([]string{name}, disks, args)...)
	}
	h := mountDisks(t, disks, "--host-id", "8")
	crashFew := func(count int) {
		for id := 1; id <= count; id++ {
			machine := strings.Replace(elsewhere, "elsewhere", "elsewhere$$", 1)
			gone := rig.StartMountBy(t, machine, disks[0], disks[1], disks[2], "--host-id", fmt.Sprint(id), "--host-name", fmt.Sprint("web", id)).Ready()
			gone.Signal(syscall.SIGKILL)
			gone.Wait()
		}
	}
	// Of 16 slots, two are kept for forget and replace.
	crashFew(7)
	h.AwaitLog("slots belong to dead hosts; run leasefs forget")
	crashFew(6)
	rig.StartMount(t, disks[0], disks[1:]...).Want(69, "slots are used up", "leasefs forget", `7 ("web7")`)
	command("check").Want(1, "only 2 of 16 are free", "leasefs forget")
	h.Await(".hosts/6", "state", "dead")
	rig.Leasefs(t, "status", h.Mountpoint).Want(0, "web7", "dead")

	command("forget", "8").Want(69, "in use")
	byName, byID := command("forget", "web1"), command("forget", "2")
	byName.Want(0, "host ID 1 is free\n")
	byID.Want(0, "host ID 2 is free\n")
	h.Await(".hosts/1", "state", "free")
	command("check").Want(0, "0 problems")
	inDir(t, mountDisks(t, disks), `flock -n r true`).Want(0)
}

func TestStatusReadsDisksWithoutAMount(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3)
	h := mountDisks(t, disks, "--host-id", "5", "--host-name", "web5")
	inDir(t, h, `mkdir d; exec 9>d/r; echo nightly >&9; echo held; exec sleep 600`).AwaitOutput("held")
	missing := disks[2] + ".missing"
	l, _ := statusOf(t, "--wait", "1m", disks[1], missing, disks[0])
	holder := l.Resources[0].Holders[0]
	wantEqual(t, "the lockspace", fmt.Sprintln(*l.Format, l.Resources[0].Name, holder.Identity, holder.Notes), "native d/r {5 1 web5 live} [nightly]\n")
	var states []string
	for _, d := range l.Disks {
		states = append(states, d.Path+" "+d.State)
	}
	wantEqual(t, "its disks", fmt.Sprint(states), fmt.Sprint([]string{disks[0] + " ok", disks[1] + " ok", missing + " failed"}))
	rig.Leasefs(t, "status", h.Path("d")).Want(0, "d/r       exclusive  web5 (5)")
	rig.Leasefs(t, "status", disks[0]).Want(65, "needs 2 of its 3 disks")
}

// damageValue flips a byte of the one place on the disk that has the text.
func damageValue(t *testing.T, disk, text string) {
	flipByte(t, disk, int64(strings.Index(rig.Read(disk), text)))
}

func TestDamagedValueIsFoundAndSalvagedAround(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 1, "--hosts", "4")
	token := leaveValue(t, disks, "kept")
	h := mountDisks(t, disks)
	inDir(t, h, `flock bad sh -c 'echo precious 1<>.lvb/bad'`).Want(0)
	rig.Leasefs(t, "check", disks[0]).Want(0, "2 resources: 0 problems")
	damageValue(t, disks[0], "precious")
	rig.Leasefs(t, "check", "--repair", disks[0]).Want(1, "convert --salvage", "1 problem, 0 repaired")
	inDir(t, h, `flock r cat .lvb/r .lvb/bad`).Want(1, "kept", "Input/output error")
	rig.Leasefs(t, "umount", h.Mountpoint).Want(0)

	fresh := disks[0] + ".new"
	convert(t, disks, "--to", fresh).Want(65, "--salvage")
	convert(t, disks, "--to", fresh, "--salvage").Want(0, `"bad" loses its value`)
	wantValueAndHigherToken(t, []string{fresh}, "kept", token)
}

func TestHolderRemovesAResourceWhoseValueIsDamaged(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 1, "--hosts", "4")
	h := mountDisks(t, disks)
	inDir(t, h, `flock bad sh -c 'echo precious 1<>.lvb/bad'`).Want(0)
	damageValue(t, disks[0], "precious")
	inDir(t, h, `flock bad rm bad && test ! -e bad`).Want(0)
}

func TestDirectAndSanlockLeaveNativeStorageAlone(t *testing.T) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--hosts", "4")[0]
	leaveValue(t, []string{disk}, "kept")
	before := rig.Read(disk)
	space, resource, index := "jobs:1:"+disk+":0", "jobs:r:"+disk+":3145728", "jobs:"+disk+":1048576"
	for _, args := range [][]string{
		{"dump", disk}, {"next_free", disk}, {"init", "-s", space}, {"init", "-r", resource}, {"read_leader", "-s", space},
		{"acquire_id", "-s", space}, {"acquire", "-r", resource, "-i", "1", "-g", "1"}, {"format", "-x", index}, {"rebuild", "-x", index},
	} {
		rig.Leasefs(t, append([]string{"direct"}, args...)...).Want(1, "native format, and direct is only for sanlock's")
	}
	rig.StartMount(t, "-s", space).Want(65, "native format")
	elsewhere := layOut(t, rig.Dir(t), `resource jobs r file`)
	rig.StartMount(t, disk, "-r", "jobs:r:"+elsewhere+"/file:0").Want(65, "only one in sanlock's can have resources on other storage")

	sanlock := rig.StartSanlock(t, "peer")
	sanlock.Client("add_lockspace", "-s", space, "-o", "1").Want(1)
	sanlock.Client("add_lockspace", "-s", "jobs:2:"+disk+":0", "-o", "1").Want(1)
	sanlock.Start(`sanlock direct read_leader -s "$1"`, space).Want(1, "read_leader done -")
	sanlock.Start(`sanlock direct acquire -r "$1" -i 1 -g 1`, resource).Want(1)
	wantEqual(t, "the disk is unchanged", rig.Read(disk) == before, true)
}

// With this T, freeing the slots now and then would be too late.
func TestDaemonThatKeepsCrashingUsesUpNoSlots(t *testing.T) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--hosts", "1", "--resources", "1", "--ttl", endlessTTL)[0]
	h := rig.Mount(t, disk)
	for i := range 10 {
		if i%2 == 0 {
			h.Signal(syscall.SIGKILL)
			h.Wait()
		} else {
			crashWhole(t, h) // with no holders, nothing is in doubt
		}
		h.Restart()
		rig.Eventually(t, "enough slots are free", func() bool { return rig.Leasefs(t, "check", disk).Wait().Status == 0 })
	}
}
