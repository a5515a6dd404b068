package rig

import (
	"os"
	"path/filepath"
	"runtime"
	"testing"
)

// Checkout returns the top of the repository.
func Checkout() string {
	_, file, _, _ := runtime.Caller(0)
	return filepath.Join(file, "../../../..")
}

// Unpacked has scripts/tools unpack Debian packages, and returns their root. Call
// it before t.Parallel: fetching rewrites programs that other tests run.
func Unpacked(t testing.TB, packages ...string) string {
	t.Helper()
	tools := filepath.Join(Checkout(), ".tools")
	for _, name := range packages {
		have := func() bool { _, err := os.Stat(filepath.Join(tools, "have", name)); return err == nil }
		if !have() {
			Run(t, filepath.Join(Checkout(), "scripts/tools"), packages...)
		}
		Need(t, have(), "apt-get, to unpack "+name)
	}
	return filepath.Join(tools, "root")
}

// machine sets up the namespaces of OnMachine.
const machine = `set -e
	# Copies of other tests' mounts would keep those alive. Some go by themselves meanwhile.
	findmnt -rn -o FSTYPE,TARGET | while read -r type target; do
		case $type in fuse.*) umount -cilnq "$target" 2>/dev/null || : ;; esac
	done
	mkdir dev; mount -n -t tmpfs -o mode=755 dev dev
	cp -a /dev/{null,zero,urandom,tty,fuse,fd,stdin,stdout,stderr} dev
	chmod 666 dev/fuse; mkdir -m 1777 dev/shm; mkdir dev/mapper
	mount -n --move dev /dev; rmdir dev
	for dir in /run /mnt /usr/local/bin; do mount -n -t tmpfs -o mode=755 own $dir; done
	unset LEASEFS_RUN_DIR
	# lay TREE DIR shows the files of TREE in DIR too.
	lay() { mount -n -t overlay -o "ro,lowerdir=$(realpath "$1"):$(realpath "$2")" laid "$2"; }
	# install_leasefs does as the packages do.
	install_leasefs() {
		ln -s "$LEASEFS" /usr/local/bin/leasefs
		mkdir /run/sbin; ln -s "$LEASEFS" /run/sbin/mount.fuse.leasefs; lay /run/sbin /sbin
	}
	# await COMMAND... returns once the command succeeds.
	await() { until "$@"; do sleep 0.02; done; }
	export -f lay install_leasefs await
	script=$1; shift
	bash -ec "$script" job "$@" || exit
`

// OnMachine starts a script, under "set -e" and in a scratch directory, on what
// looks like a machine of its own: it has private /dev, /run, /mnt and
// /usr/local/bin, and all its mounts and processes end with it.
func OnMachine(t testing.TB, script string, args ...string) *Job {
	t.Helper()
	NeedRoot(t)
	return Start(t, `cd "$1"; shift; exec unshare --mount --pid --fork --kill-child --mount-proc bash -c "$@"`,
		append([]string{Dir(t), machine, "init", script}, args...)...)
}
