package e2e

import (
	"net"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// debian returns the root of the packages that the tests of system integration use.
func debian(t *testing.T) string {
	return rig.Unpacked(t, "fuse3", "systemd", "zsh", "zsh-common", "mandoc")
}

// useDebian begins a script that is given that root as $1, which it calls $debian.
const useDebian = `debian=$1; shift
	export LD_LIBRARY_PATH=$(echo "$debian"/{,usr/}lib/*-linux-gnu "$debian"/usr/lib/*-linux-gnu/systemd | tr ' ' :)
	`

func TestMountFromFstab(t *testing.T) {
	root := debian(t)
	t.Parallel()
	rig.OnMachine(t, useDebian+`install_leasefs; mkdir /mnt/{'a b',ro,fuse}
		uuid=$(leasefs init --format $LEASEFS_TEST_FORMAT --io-timeout 1 leases.img jobs | grep -oE '[0-9a-f-]{36}')
		echo "$PWD/leases.img /mnt/a\\040b fuse.leasefs defaults,_netdev,nofail,noatime,x-systemd.mount-timeout=infinity,comment=c,uuid=$uuid,host_id=7,host-name=\"x,y\",fence-timeout=2,group=65534,log-file=$PWD/log,pid-file=$PWD/pid 0 0" >fstab
		mount -T fstab -a; mount -T fstab -a
		`+asNobody+`leasefs run '/mnt/a b/jobs/r' cat '/mnt/a b/jobs/r'
		mount -t fuse.leasefs -o ro,log-file=log leases.img /mnt/ro; grep '^state' /mnt/ro/jobs/.status
		leasefs run /mnt/ro/jobs/r true || echo "browsing gives $?"
		"$debian/sbin/mount.fuse3" leases.img /mnt/fuse -t fuse.leasefs -o ro,log-file=log; ls /mnt/fuse/jobs/r
		umount '/mnt/a b'; await test ! -e pid; grep '^state' /mnt/ro/jobs/.hosts/7
		for o in create=jobs foreground uid=1 uuid host-id=x io_timeout=0 'host-name="x'; do
			/sbin/mount.fuse.leasefs new.img /mnt -o "$o" || echo -n "$? "
		done
		mount -t fuse.leasefs -o create=jobs new.img '/mnt/a b' || echo -n "$? "
		mount -f -t fuse.leasefs -o $'watchdog=wdmd, log-level=warn\r' new.img '/mnt/a b'; test ! -e new.img`, root).
		Want(0, "holder 7 1 live x,y\n", "state browsing\nbrowsing gives 77\n/mnt/fuse/jobs/r\nstate free\n"+strings.Repeat("64 ", 8),
			"private lockspace", `unknown option "uid=1"`, "uuid needs a value", "not closed")
}

func TestOrdinaryUserMounts(t *testing.T) {
	root := debian(t)
	t.Parallel()
	r := rig.OnMachine(t, `install_leasefs; install -m 4755 "$1/bin/fusermount3" /usr/local/bin; chown 65534 .
		`+asNobody+`bash -ec '
			leasefs mount --create jobs --format $LEASEFS_TEST_FORMAT --io-timeout 1 --fence-timeout 2 --log-file log --pid-file pid a,b.img mnt
			findmnt -no FSTYPE,OPTIONS mnt
			leasefs run mnt/jobs/r printenv LEASEFS_TOKEN
			leasefs umount mnt; ls -A mnt
			leasefs mount --fence-timeout 2 --log-file log --pid-file pid a,b.img mnt
			leasefs run mnt/jobs/r sh -c "touch began; exec sleep 600" &
			await test -e began; kill -9 $(<pid); wait $! || echo "lost $?"
			leasefs umount mnt; findmnt mnt || echo unmounted'`, root).
		Want(0, "fuse.leasefs rw,nosuid,nodev", "user_id=65534")
	wantTokensRise(t, r.Stdout, "\n$\nlost 75\nunmounted\n")
}

func unitSetting(name string) string {
	_, rest, _ := strings.Cut(rig.Read(filepath.Join(rig.Checkout(), "scripts/packaging/leasefs@.service")), "\n"+name+"=")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// TestServiceStopsInOrder stands in for systemd: it runs the unit's command, and
// stops it with what the unit allows, which is SIGTERM to daemon and guard.
func TestServiceStopsInOrder(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	wantEqual(t, "how it is stopped", unitSetting("KillMode")+" "+unitSetting("SendSIGKILL")+" "+unitSetting("TimeoutStopSec"), "control-group no infinity")
	dir := rig.Dir(t)
	manager, err := net.ListenPacket("unixgram", filepath.Join(dir, "notify"))
	rig.Must(t, err)
	defer manager.Close()
	rig.Must(t, manager.SetReadDeadline(time.Now().Add(rig.Patience)))
	await := func(state string) {
		for buf := make([]byte, 4096); !strings.HasPrefix(string(buf), state+"\nSTATUS="); {
			_, _, err := manager.ReadFrom(buf)
			rig.Must(t, err)
		}
	}
	service := rig.OnMachine(t, `install_leasefs; mkdir /mnt/leases
		STORAGE=$3 MOUNTPOINT=/mnt/leases OPTIONS='--fence-timeout 20'
		NOTIFY_SOCKET=$2/notify eval "exec $1" & daemon=$!
		await test -e "$2/ready"; grep -x 'state joined' /mnt/leases/jobs/.status
		guard=$(ps -o pid= --ppid $daemon | xargs)
		leasefs run /mnt/leases/jobs/r sh -c 'trap "" TERM; echo $$ >job; exec sleep 600' & run=$!
		await test -s job; kill -TERM $daemon $guard
		await test -e "$2/stopping"; kill -9 $daemon
		await eval '! ps -o stat= -p $guard | grep -qv Z'
		ps -o stat= -p $(<job) | grep -v Z || echo 'the job went before the guard'
		wait $run || echo "run $?"`, unitSetting("ExecStart"), dir, rig.Storage(t))
	await("READY=1")
	rig.Run(t, "touch", filepath.Join(dir, "ready"))
	await("STOPPING=1")
	rig.Run(t, "touch", filepath.Join(dir, "stopping"))
	service.Want(0, "state joined\nthe job went before the guard\nrun 75\n")
}

// TestSystemdAcceptsTheUnits checks the one that is shipped, those of the docs,
// and the one that systemd makes of the docs' fstab line.
func TestSystemdAcceptsTheUnits(t *testing.T) {
	root := debian(t)
	t.Parallel()
	r := rig.OnMachine(t, useDebian+`install_leasefs; mkdir units
		cp "$1/scripts/packaging/leasefs@.service" units; ln -s /bin/true /usr/local/bin/server
		echo "$2" >units/server.service; echo "$3" >fstab
		SYSTEMD_FSTAB=$PWD/fstab SYSTEMD_PROC_CMDLINE= SYSTEMD_LOG_TARGET=console "$debian/lib/systemd/system-generators/systemd-fstab-generator" "$PWD"/units{,,}
		SYSTEMD_UNIT_PATH=$PWD/units:$debian/lib/systemd/system "$debian/usr/bin/systemd-analyze" verify --man=no --recursive-errors=no \
			leasefs@main.service server.service mnt-leases.mount
		cat units/mnt-leases.mount; ls units/remote-fs.target.wants`,
		root, rig.Checkout(), blocks(t, "docs/recipes.md", "ini")[0], blocks(t, "docs/install.md", "fstab")[0]).
		Want(0, "\nTimeoutSec=infinity\n", "\nType=fuse.leasefs\n", "\nmnt-leases.mount\n")
	wantEqual(t, "complaints", r.Stderr, "")
}
