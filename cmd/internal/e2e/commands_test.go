package e2e

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// snapshot returns everything below a directory.
func snapshot(t *testing.T, dir string) map[string]string {
	files := map[string]string{}
	rig.Must(t, filepath.WalkDir(dir, func(path string, d fs.DirEntry, err error) error {
		if files[path] = ""; err == nil && d.Type().IsRegular() {
			files[path] = rig.Read(path)
		}
		return err
	}))
	return files
}

func TestBadInputIsNamedAndWritesNothing(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	rig.Start(t, `set -e; cd "$1"; "$LEASEFS" init ok.img jobs --hosts 8 --io-timeout 1 $3; cp ok.img twin.img; "$LEASEFS" init old.img jobs --format sanlock
 cp "$2" v5.img
		head -c $(($(stat -c %s ok.img) / 2)) ok.img >short.img; head -c 700 ok.img >stub.img; echo precious >text; : >empty
		truncate -s 2M late.img; echo precious >>late.img; truncate -s 9M later.img; echo x >>later.img
		mkdir mnt full share share/sub; ln -s share/sub down; touch full/x; ln -s nowhere link; mkfifo fifo
		echo "server:/x $PWD/share nfs defaults" >fstab`, dir, image(t, "v5-fresh"), rig.ByFormat("--resources 20", "--format sanlock")).Want(0)
	before := snapshot(t, dir)
	t.Cleanup(func() { _ = syscall.Unlink("/dev/leasefs-test-missing") }) // there only if the check is broken
	long := strings.Repeat("n", 48)
	for _, tc := range []struct {
		command string
		status  int
		words   string
	}{
		{"", 64, "name a command"},
		{"frobnicate", 64, `"frobnicate"; the commands are init, mount, umount`},
		{"init new.img", 64, "DISK and NAME"},
		{"init new.img jobs --nope", 64, "unknown option --nope; see leasefs init --help"},
		{"mount -o ro ok.img mnt", 64, "unknown option -o; write each option by itself"},
		{"init -for new.img jobs", 64, "unknown option -for; did you mean --format or --force or --forget?"},
		{"status -jw ok.img", 64, "unknown option -jw;"},
		{"umount -f mnt", 64, "not a leasefs mount"},
		{"request -f text", 64, "not a resource"},
		{"init new.img jobs --hosts", 64, "--hosts needs a value"},
		{"init new.img " + long, 64, "48 bytes; the limit is 47"},
		{"init new.img .jobs", 64, "dot"},
		{"init new.img jobs --hosts 0", 64, `"0"; use a number from 1 to 2000`},
		{"init new.img jobs --hosts 2001", 64, `"2001"; use a number from 1 to 2000`},
		{"init new.img jobs --hosts 251 --sector-size 4k --align 1mib", 64, "251 hosts; geometry 4096/1M allows 1 to 250"},
		{"init new.img jobs --io-timeout 5m", 64, `"5m"; use a time from 0.1 to 255 seconds`},
		{"init new.img jobs --format sanlock --io-timeout 1.5", 64, "1.5s; use whole seconds"},
		{"init new.img jobs --sector-size 512 --align 2M", 64, "512/2M"},
		{"init new.img jobs --align 1MB", 64, `"1MB"`},
		{"init text jobs", 65, "data at byte 0"},
		{"init late.img jobs", 65, "data at byte 2097152"},
		{"init later.img jobs", 65, "data at byte 9437184"},
		{"init down/../new.img jobs", 64, "not mounted"},
		{"mount --create jobs new/new.img new", 64, "inside the mountpoint"},
		{"init ok.img other", 65, `holds lockspace "jobs"`},
		{"init fifo jobs", 65, "not a regular file"},
		{"init no/such/dir.img jobs", 64, "no directory no/such"},
		{"init link jobs", 64, "link to nowhere"},
		{"init /dev/leasefs-test-missing jobs", 64, "under /dev"},
		{"init share/new.img jobs", 64, "not mounted"},
		{"mount ok.img", 64, "STORAGE and MOUNTPOINT"},
		{"mount ok.img mnt --host-id 0", 64, "--host-id is 0; the lockspace allows 1 to 8"},
		{"mount ok.img mnt --host-id 9", 64, "--host-id is 9; the lockspace allows 1 to 8"},
		{"mount ok.img mnt --host-id -1", 64, `"-1"`},
		{"mount ok.img mnt --host-name " + long, 64, "48 bytes; the limit is 47"},
		{"mount ok.img mnt --fence-timeout 0.4", 64, "from 0.5 to 60"},
		{"mount old.img mnt --fence-timeout 1", 64, "from 2 to 60"},
		{"mount old.img mnt --ttl 9", 64, "in sanlock's format, where a ttl is whole seconds from 10"},
		{"mount --create jobs new.img new --format sanlock --ttl 2", 64, "whole seconds from 10"},
		{"mount ok.img mnt --fence-timeout 61 --sanlock-watchdog-timeout 100", 64, "from 0.5 to 60"},
		{"mount ok.img mnt --sanlock-watchdog-timeout 3601", 64, "from 2 to 3600"},
		{"mount ok.img mnt -r jobs:r:a:0:b:0:c:0:d:0:e:0", 64, "5 disks; the limit is 4"},
		{"status ok.img --wait 86401", 64, "from 0 to 86400"},
		{"mount old.img mnt --fence-timeout 30 --sanlock-watchdog-timeout 20", 64, "30s, but sanlock hosts"},
		{"mount ok.img mnt --group no-such-group", 64, `"no-such-group"`},
		{"mount ok.img mnt --log-level loud", 64, `"loud"`},
		{"mount ok.img mnt --hosts 4", 64, "--create"},
		{"mount ok.img mnt --uuid=", 64, "not empty"},
		{"mount ok.img mnt --uuid 00000000-0000-4000-8000-000000000000", 65, "not 00000000-"},
		{"mount ok.img mnt --pid-file no/pid", 74, "no/pid"},
		{"mount ok.img missing", 64, "missing does not exist"},
		{"mount ok.img full", 64, "not empty"},
		{"mount ok.img text", 64, "not a directory"},
		{"mount ok.img twin.img mnt", 65, `2 areas claim to be lockspace "jobs"`},
		{"mount missing.img mnt", 65, "does not exist"},
		{"mount short.img mnt", 65, "shorter than the " + rig.ByFormat("", "3145728 bytes")},
		{"mount stub.img mnt", 65, rig.ByFormat("shorter than", "shorter than the 1048576 bytes")},
		{"mount empty mnt", 65, "blank"},
		{"mount text mnt", 65, "not a lockspace"},
		{"mount v5.img mnt --host-id 1", 65, "unsupported"},
		{"mount --create other ok.img new", 65, `"jobs", not "other"`},
		{"mount --create jobs text new/mnt", 65, "data at byte 0"},
		{"mount --create jobs new.img full", 64, "not empty"},
		{"mount --create jobs new.img new --host-id 65", 64, "1 to 64"},
		{"mount --create jobs empty new --host-name " + long, 64, "the limit is 47"},
		{"mount --create jobs share/new.img new", 64, "not mounted"},
		{"mount --create jobs new.img new --uuid 00000000-0000-4000-8000-000000000000", 65, "would not have UUID"},
		{"umount mnt", 64, "not a leasefs mount"},
	} {
		r := rig.Start(t, `cd "$1"; LIBMOUNT_FSTAB=fstab "$LEASEFS" $2`, dir, tc.command).Want(tc.status, tc.words)
		if after := snapshot(t, dir); r.Stdout != "" || !maps.Equal(before, after) {
			t.Fatalf("%s: printed %q, or changed a file", tc.command, r.Stdout)
		}
	}
}

func TestHelpHasExamples(t *testing.T) {
	t.Parallel()
	for _, command := range []string{"", "init", "mount x y", "umount", "request", "direct", "direct dump"} {
		rig.Leasefs(t, append(strings.Fields(command), "--help")...).Want(0, "Examples:", "  leasefs "+strings.Split(command, " ")[0])
	}
	rig.Leasefs(t, "--version").Want(0, "leasefs version 0.")
}

func TestInitJudgesItsStorage(t *testing.T) {
	t.Parallel()
	full := rig.Ext4(t, 16*mib, 512, "rw")
	rig.Start(t, `cd "$1"; : >empty; cat /dev/zero >filler; sync -f .; truncate -s -$2 filler; sync -f .`, full, rig.ByFormat("16K", "1M")).Wait()
	format := "--format=" + rig.Format()
	rig.Leasefs(t, "init", full+"/new.img", "jobs", format).Want(74, "no space left")
	rig.Leasefs(t, "init", full+"/empty", "jobs", format).Want(74, "no space left")
	rig.Start(t, `cd "$1"; ls -A; wc -c <empty`, full).Want(0, "empty\nfiller\nlost+found\n"+rig.ByFormat("", "0\n"))
	rig.Must(t, os.Remove(full+"/filler"))
	rig.Leasefs(t, "init", full+"/empty", "jobs", format).Want(0)
	if hidden, _ := filepath.Glob(full + "/.*"); len(hidden) > 0 {
		t.Errorf("left %q behind", hidden)
	}

	device := rig.Run(t, "findmnt", "-no", "SOURCE", full)
	rig.Leasefs(t, "init", "--force", device, "jobs").Want(65, "mounted")
	rig.Leasefs(t, "init", rig.Loop(t, rig.Blank(t, mib/2), 512), "jobs", format).Want(65, "524288 bytes", "use a larger device")
	rig.Leasefs(t, "init", rig.FileSystem(t, "-t", "ramfs", "none")+"/new.img", "jobs").Want(74, "O_DIRECT")
	rig.Leasefs(t, "init", rig.Ext4(t, 32*mib, 512, "data=journal")+"/new.img", "jobs").Want(74, "O_DIRECT")
	rig.Leasefs(t, "init", rig.FileSystem(t, "-t", "tmpfs", "none")+"/new.img", "jobs").Want(0, "made a new file", "warning", "tmpfs")
	rig.Start(t, asNobody+`"$LEASEFS" init "$1/new.img" jobs`, rig.Dir(t)).Want(77, "permission denied")

	on4K := rig.Ext4(t, 64*mib, 4096, "rw") + "/new.img"
	rig.Leasefs(t, "init", on4K, "jobs", format, "--sector-size", "512").Want(64, "below the storage's 4096")
	rig.Init(t, on4K)
	rig.Start(t, `flock "$1" cat "$1"`, rig.Mount(t, on4K).Path("r")).Want(0, rig.ByFormat("flags 0x0", "flags 0x80")+"\nsector_size 4096")
}

func TestForceWaitsForSilence(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	h := rig.Mount(t, storage, "--host-name", "alive")
	rig.Leasefs(t, "init", storage, "new", "--force").Want(65, `"alive") is using`)
	rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
	r := rig.Leasefs(t, "init", storage, "new", "--force").Want(0)
	if !regexp.MustCompile(`^[0-9a-f-]{36}\n$`).MatchString(r.Stdout) || strings.Contains(r.Stderr, "watching") {
		t.Errorf("got %+v", r)
	}
}

// mountInBackground runs mount as a user would, and unmounts when the test ends.
func mountInBackground(t *testing.T, dir, mountpoint string, args ...string) *rig.Job {
	rig.NeedRoot(t)
	t.Cleanup(func() { rig.Leasefs(t, "umount", "--force", filepath.Join(dir, mountpoint)).Wait() })
	// The substitution returns only once the daemon has let go of its output.
	return rig.Start(t, `cd "$1"; shift; out=$("$LEASEFS" mount --fence-timeout 2 --format $LEASEFS_TEST_FORMAT "$@" 2>&1); s=$?; echo "$out"; exit $s`,
		append(append([]string{dir}, args...), mountpoint)...)
}

func TestCreateMountAndUnmount(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	// With this T a join delay would outlast the test's patience.
	mountInBackground(t, dir, "mnt", "--create", "jobs", "--io-timeout", "2m", "--hosts", "3", "leases.img",
		"--pid-file", "pid", "--log-file", "log", "--log-format", "json").Want(0, "made a new file")
	mnt := dir + "/mnt"
	pid, _ := strconv.Atoi(strings.TrimSpace(rig.Read(dir + "/pid")))
	guards := rig.Children(pid)
	for _, process := range append(guards, pid) {
		rig.Start(t, `grep -E '^VmLck:\s+[1-9]' /proc/$1/status`, fmt.Sprint(process)).Want(0)
	}
	rig.Leasefs(t, "mount", dir+"/leases.img", mnt, "--pid-file", dir+"/pid").Want(64, "already")
	wantEqual(t, "the PID file", rig.Read(dir+"/pid"), fmt.Sprintln(pid))

	holder := rig.Start(t, `exec 9>"$1"; cat "$1"; exec sleep 600`, mnt+"/jobs/r").AwaitOutput("num_hosts 3")
	rig.Leasefs(t, "umount", mnt).Want(1, fmt.Sprintf("jobs/r (taken by process %d", holder.PID))
	rig.Leasefs(t, "umount", mnt, "--force").Want(0)
	holder.Want(143)
	if len(guards) != 1 || rig.Alive(pid) || rig.Alive(guards[0]) {
		t.Errorf("daemon %d or guard %v is still there", pid, guards)
	}
	rig.Start(t, `cd "$1"; ls -A . mnt; "$LEASEFS" status leases.img | grep -c ' free '`, dir).Want(0, ".:\nleases.img\nlog\nmnt\n\nmnt:\n2\n")
	for line := range strings.Lines(rig.Read(dir + "/log")) {
		wantEqual(t, line, json.Valid([]byte(line)), true)
	}
}

func TestRacingCreatorsShareOneLockspace(t *testing.T) {
	t.Parallel()
	for _, prepare := range []string{"true", ": >leases.img"} {
		dir := rig.Dir(t)
		rig.Start(t, `cd "$1"; `+prepare, dir).Want(0)
		var jobs []*rig.Job
		for i := range 4 {
			jobs = append(jobs, mountInBackground(t, dir, fmt.Sprint("m", i), "--create", "jobs", "--io-timeout", "1", "leases.img"))
		}
		for _, job := range jobs {
			job.Want(0)
		}
		rig.Start(t, `cd "$1"; for label in uuid host_id; do grep -h ^$label m?/jobs/.status | sort -u | wc -l; done`, dir).Want(0, "1\n4\n")
	}
}

func TestHostIDInUseIsRefused(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t, "--hosts", "1")
	a, b := rig.StartMount(t, storage, "--host-id", "1", "--host-name", "clone"), rig.StartMount(t, storage, "--host-id", "1", "--host-name", "clone")
	rig.Eventually(t, "one gives up", func() bool { return !a.Running() || !b.Running() })
	if a.Running() {
		a, b = b, a
	}
	a.Want(69, `host ID 1 is in use by "clone"`)
	b.Ready()
	rig.StartMount(t, storage).Want(69, rig.ByFormat("all 1 host IDs are in use", "none of the 1 host IDs is free"))
	rig.Start(t, `flock -n "$1" true`, b.Path("r")).Want(0)
}

func TestEveryWayOfUnmountingLeaves(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	for _, script := range []string{`kill -TERM $2`, `: >"$1/jobs/r"; umount "$1"`, `exec 9>"$1/jobs/r"; umount -l "$1"; sleep 0.5; echo x >&9`} {
		h := rig.Mount(t, storage, "--host-id", "1")
		rig.Start(t, script, h.Mountpoint, fmt.Sprint(h.PID)).Want(0)
		h.Want(0)
		l, _ := statusOf(t, "--wait", "0", storage)
		wantEqual(t, "the host, after "+script, l.Hosts[0].State, "free")
	}
}

func TestJoinIsInterrupted(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t, "--io-timeout", "60")
	if rig.Native() { // where a join waits only to see whether the ID's user lives
		rig.Mount(t, storage, "--host-id", "1")
	}
	h := rig.StartMount(t, storage, "--host-id", "1")
	h.AwaitLog(rig.ByFormat("host ID 1 belongs to", "claimed host ID 1"))
	h.Signal(syscall.SIGINT)
	h.Want(74, "interrupt")
	rig.Start(t, `! mountpoint "$1"`, h.Mountpoint).Want(0)
}

func TestBrowsingWritesNothing(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	for name, want := range map[string]string{
		"resource-exclusive": "state exclusive\nholder 1 1 unknown host1\n",
		"resource-released":  "state free\n",
		"resource-shared":    "state shared\nholder 1 1 unknown host1\nholder 2 1 unknown host2\n",
		"v5-fresh":           "state unsupported\nproblem unsupported: its format version is 7",
	} {
		storage := image(t, name)
		before := rig.Read(storage)
		h := rig.Mount(t, storage)
		h.AwaitLog("only browsing")
		leader := rig.Leasefs(t, "direct", "read_leader", "-r", "demo:res1:"+storage+":1M").Wait().Stdout
		_, leader, _ = strings.Cut(leader, "\n")
		rig.Start(t, `cd "$1"/demo; ls; cat .status res1`, h.Mountpoint).Want(0, "res1\nstate browsing\n", leader+want)
		for _, script := range []string{`flock -n res1 true`, `: >res1`, `touch new`, `rm res1`} {
			rig.Start(t, `cd "$1"/demo; ! `+script, h.Mountpoint).Want(0, "Read-only file system")
		}
		rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
		wantEqual(t, name+" is unchanged", rig.Read(storage) == before, true)
	}
	device := rig.Loop(t, rig.Storage(t), 512)
	rig.Run(t, "blockdev", "--setro", device)
	wantEqual(t, "state", rig.Mount(t, device, "--read-only").Label(".status", "state"), "browsing")
}
