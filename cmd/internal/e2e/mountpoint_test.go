package e2e

import (
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// Every other round begins with a dead mount, which only one of them may take away.
func TestOneOfSeveralMountsGetsTheMountpoint(t *testing.T) {
	t.Parallel()
	const rounds = 8
	r := rig.OnMachine(t, `install_leasefs; mkdir mnt
		for round in $(seq $2); do
			for i in 1 2 3 4; do
				{ leasefs mount --read-only --log-file log --pid-file pid "$1" mnt && echo 0 || echo $?; } &
			done >statuses
			wait
			echo $(sort statuses) $(grep -c " $PWD/mnt " /proc/self/mounts) $(ls mnt)
			if ((round % 2)); then kill -9 $(<pid); await eval '! ls mnt &>/dev/null'; else leasefs umount mnt; fi
		done`, rig.Storage(t), fmt.Sprint(rounds)).Want(0, "already")
	wantEqual(t, "statuses, mounts and lockspaces", r.Stdout, strings.Repeat("0 64 64 64 1 jobs\n", rounds))
}

// A mount that waits for its watchdog has checked the mountpoint, and is not there yet.
func TestMountpointIsKeptForAMountThatWaits(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage, dog := rig.Storage(t), rig.NewWatchdog(t, rig.T, watchdogOptions)
	user := rig.Start(t, `exec 3<>"$1" || exit; trap 'printf V >&3; exit' TERM; echo open; sleep 600 3>&- & wait`, dog.Path).AwaitOutput("open")
	first := rig.StartMount(t, storage, "--watchdog", dog.Path, "--fence-timeout", "60")
	first.AwaitLog("is in use; waiting")
	second := rig.Leasefs(t, "mount", "--foreground", storage, first.Mountpoint)
	rig.Eventually(t, "the second has decided", func() bool { return second.Stderr() != "" })
	user.Signal(syscall.SIGTERM)
	second.Want(64, "already")
	first.Ready()
}

func TestMountAllTwice(t *testing.T) {
	t.Parallel()
	rig.OnMachine(t, `install_leasefs; mkdir /mnt/{none,two,areas,link}
		leasefs init --format sanlock a.img a; leasefs init --format $LEASEFS_TEST_FORMAT b.img b; ln -s a.img link
		cat >fstab <<-END
			none /mnt/none fuse.leasefs ro,log-file=log,storage=$PWD/a.img
			$PWD/a.img /mnt/two fuse.leasefs ro,log-file=log,storage=$PWD/b.img
			none /mnt/areas fuse.leasefs ro,log-file=log,s=a:0:$PWD/a.img:0
			$PWD/link /mnt/link fuse.leasefs ro,log-file=log
		END
		mount -T fstab -a; mount -T fstab -a
		mount -t fuse.leasefs -o storage=$PWD/a.img leasefs /mnt 2>said || grep -o 'write none' said
		echo $(grep -c ' /mnt/[a-z]* fuse.leasefs' /proc/self/mounts) /mnt/*/*`).
		Want(0, "write none\n4 /mnt/areas/a /mnt/link/a /mnt/none/a /mnt/two/a /mnt/two/b\n")
}
