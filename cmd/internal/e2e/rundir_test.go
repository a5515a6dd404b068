package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// userMachine begins a script that has fusermount3, and a user's mount command in
// $mount. Its /tmp is a private one, so all that it needs is copied first.
const userMachine = `debian=$1; shift; mkdir /run/debian /run/lock /mnt/disk; mount --bind "$debian" /run/debian; debian=/run/debian
	export LD_LIBRARY_PATH=$(echo $debian/{,usr/}lib/*-linux-gnu $debian/usr/lib/*-linux-gnu/systemd | tr ' ' :)
	install "$LEASEFS" /usr/local/bin; install -m 4755 $debian/bin/fusermount3 /usr/local/bin
	mount --bind . /mnt/disk; cd /mnt/disk; chown 65534 .; mkdir -m 1777 tmp; mount --bind tmp /tmp
	mount="` + asNobody + `leasefs mount --create jobs --format $LEASEFS_TEST_FORMAT --io-timeout 1 --fence-timeout 2 --log-file log --pid-file pid leases.img mnt"
	`

func TestUserMountOutlastsLogoutAndCleaning(t *testing.T) {
	root := debian(t)
	t.Parallel()
	for dir, machine := range map[string]string{"/run/lock": `chmod 1777 /run/lock`, "/tmp": `mount -t tmpfs own /tmp`} {
		t.Run(dir, func(t *testing.T) {
			t.Parallel()
			rig.OnMachine(t, userMachine+machine+`
				$mount
				# What logind's RemoveIPC does, and a cleaning for which everything is old enough.
				find /dev/shm -mindepth 1 -user 65534 -delete
				touch $1/old; $debian/bin/systemd-tmpfiles --clean - <<<"d $1 - - - 0"; test ! -e $1/old
				# The guard takes the lease for lost, and the daemon has to rejoin.
				`+asNobody+`leasefs run mnt/jobs/r sh -c 'touch began; exec sleep 600' 2>said & await test -e began
				kill -STOP $(<pid); await grep -q 'lost the lease on' said; kill -CONT $(<pid); wait $! || echo "lost $?"
				await eval '(($(grep -cE "msg=joined|cannot rejoin" log) > 1))'
				`+asNobody+`leasefs run mnt/jobs/r echo rejoined
				stat -c '%n %a' $1/leasefs-*`, root, dir).
				Want(0, "lost 75\nrejoined\n"+dir+"/leasefs-65534 700\n")
		})
	}
}

func TestMountGoesOnAfterItsRunDirectoryIsRemoved(t *testing.T) {
	t.Parallel()
	disk, runDir := rig.NativeDisks(t, 1, "--ttl", endlessTTL)[0], filepath.Join(rig.Dir(t), "run")
	h := rig.StartMountBy(t, `LEASEFS_RUN_DIR=`+runDir+` exec "$LEASEFS" "$@"`, disk).Ready()
	holder := h.Hold("r")
	rig.Must(t, os.RemoveAll(runDir))
	inDir(t, h, `flock -n other true`).Want(71, "No locks available")
	outlastPolls()
	holder.Signal(syscall.SIGUSR1)
	holder.Want(138) // and not our SIGTERM
	h.Await(".status", "generation", "2")
	inDir(t, h, `flock r flock other true`).Want(0)
}

// Going on to the next place would part a user's mounts once the stranger's directory has gone.
func TestRunDirectoryOfAnotherUserIsRefused(t *testing.T) {
	root := debian(t)
	t.Parallel()
	rig.OnMachine(t, userMachine+`chmod 1777 /run/lock; `+asOther+`mkdir -m 777 /run/lock/leasefs-65534
		$mount || echo "refused $?"; ls -A /run/lock/leasefs-65534 /dev/shm | xargs`, root).
		Want(0, "only user 65534 can write", "refused 74\n/dev/shm: /run/lock/leasefs-65534:\n")
}
