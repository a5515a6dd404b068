package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// counting adds to the value of a resource until it is stopped.
type counting struct {
	*rig.Job
	stop string
}

func startCounting(t *testing.T, h *rig.Host) counting {
	stop := filepath.Join(rig.Dir(t), "stop")
	return counting{inDir(t, h, `until [ -e "$1" ]; do
			( n=$(<.lvb/counter) && printf %-9s $((n + 1)) 1<>.lvb/counter ) 9>counter || exit; echo; sleep 0.02
		done`, stop).AwaitOutput("\n"), stop}
}

// finish returns how many it has added, none of which may have failed.
func (c counting) finish(t *testing.T) int {
	rig.Must(t, os.WriteFile(c.stop, nil, 0o644))
	return len(c.Want(0).Stdout)
}

func TestEveryDiskIsReplacedWhileHostsWork(t *testing.T) {
	t.Parallel()
	disks := rig.NativeDisks(t, 3, "--hosts", "4", "--io-timeout", "2")
	a, b := mountDisks(t, disks), mountDisks(t, disks)
	inDir(t, a, `mkdir d && flock d/r sh -c 'echo kept >.lvb/d/r'`).Want(0)
	holder, here, there := b.Hold("held"), startCounting(t, a), startCounting(t, b)
	var fresh []string
	for i, old := range disks {
		if fresh = append(fresh, old+".new"); i == 1 {
			fresh[i] = rig.Loop(t, rig.Blank(t, 64*mib), 512)
			rig.Must(t, os.Remove(old))
		}
		rig.Leasefs(t, "replace", a.Path(""), old, fresh[i]).Want(0, "copying to "+fresh[i], "replaced "+old+" with "+fresh[i])
	}
	wipe(t, fresh[0])
	for _, h := range []*rig.Host{a, b} {
		h.AwaitLog(`a disk has failed" lockspace=jobs disk=` + fresh[0])
	}
	count := here.finish(t) + there.finish(t)
	inDir(t, mountDisks(t, fresh), `echo $(cat .lvb/d/r .lvb/counter); flock -n held true`).Want(1, fmt.Sprintln("kept", count))
	wantEqual(t, "the holder runs", holder.Running(), true)

	// Two of the old disks are left. They were a majority once, and now lead to the new ones or nowhere.
	stale := rig.StartMount(t, disks[0], disks[2])
	rig.Eventually(t, "it has decided", func() bool { return !stale.Running() || strings.Contains(stale.Stderr(), "msg=mounted") })
	if stale.Running() {
		inDir(t, stale, `echo $(<.lvb/counter); flock -n held true`).Want(1, fmt.Sprintln(count))
	} else {
		stale.Want(65, "needs 2 of its 3 disks")
	}
}

func TestInterruptedReplaceIsRunAgain(t *testing.T) {
	t.Parallel()
	// With 4 hosts, this is where the first of a disk's blocks is.
	const blocks = 20480
	for name, tc := range map[string]struct {
		signal syscall.Signal
		status int
		words  string
	}{"SIGINT": {syscall.SIGINT, 74, "run it again"}, "SIGKILL": {syscall.SIGKILL, 137, ""}} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			disks := rig.NativeDisks(t, 3, "--hosts", "4", "--resources", "8", "--ttl", "15")
			fresh := rig.NewFaultyPath(t, rig.Blank(t, 4*mib))
			h := mountDisks(t, disks)
			holder, counter := h.Hold("held"), startCounting(t, h)
			fresh.SetAt(t, rig.HangWrites, blocks)
			replace := func() *rig.Job {
				return rig.Start(t, `exec "$LEASEFS" replace "$@" 2>&1`, h.Path(""), disks[0], fresh.Path)
			}
			first := replace().AwaitOutput("copying to")
			first.Signal(tc.signal)
			time.Sleep(rig.T) // for it to notice, while its write is stuck
			fresh.Set(t, rig.Healthy)
			first.Want(tc.status, tc.words)
			rig.Leasefs(t, "status", h.Mountpoint).Want(0, "is yet to be replaced")

			replace().Want(0, "replaced ")
			wipe(t, disks[1])
			h.AwaitLog(`a disk has failed" lockspace=jobs disk=` + disks[1])
			count := counter.finish(t)
			inDir(t, mountDisks(t, []string{fresh.Path, disks[2]}), `echo $(<.lvb/counter); flock -n held true`).Want(1, fmt.Sprintln(count))
			wantEqual(t, "the holder runs", holder.Running(), true)
		})
	}
}

func TestReplaceRefusesBeforeItChangesAnything(t *testing.T) {
	t.Parallel()
	d, single := rig.NativeDisks(t, 3), rig.NativeDisks(t, 1)
	h, fresh := mountDisks(t, d), d[0]+".new"
	for _, tc := range []struct {
		args   []string
		status int
		words  string
	}{
		{[]string{h.Path(""), d[0]}, 64, "LOCKSPACE-DIRECTORY, OLD and NEW"},
		{[]string{h.Mountpoint, d[0], fresh}, 64, "not a lockspace's directory"},
		{[]string{d[1], d[0], fresh}, 64, "not a lockspace's directory"},
		{[]string{mountDisks(t, single).Path(""), single[0], fresh}, 64, "leasefs convert"},
		{[]string{h.Path(""), fresh, fresh}, 64, "is not a disk of"},
		{[]string{h.Path(""), d[0], d[1]}, 64, "one of the lockspace's other disks"},
		{[]string{h.Path(""), d[0], h.Path("new")}, 64, "on a leasefs mount"},
		{[]string{h.Path(""), d[0], rig.Dir(t)}, 64, "is a directory"},
		{[]string{h.Path(""), d[0], single[0]}, 65, `holds lockspace "jobs"`},
		{[]string{h.Path(""), d[0], rig.Loop(t, rig.Blank(t, mib), 512)}, 65, "has 1048576 bytes, and needs"},
		{[]string{h.Path(""), d[0], rig.Loop(t, rig.Blank(t, 1024*mib), 4096)}, 65, "4096-byte sectors"},
	} {
		rig.Leasefs(t, append([]string{"replace"}, tc.args...)...).Want(tc.status, tc.words)
	}
	rig.Leasefs(t, append([]string{"check"}, d...)...).Want(0, "0 problems")
	wipe(t, d[2])
	rig.Leasefs(t, "replace", h.Path(""), d[0], fresh).Want(64, "replace a failed one first")
	wantFiles(t, filepath.Dir(fresh), "disk0 disk1 disk2")
}
