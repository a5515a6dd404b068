package e2e

import (
	"errors"
	"fmt"
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

const try = syscall.LOCK_EX | syscall.LOCK_NB

func mustOpen(t *testing.T, path string, flags int) int {
	t.Helper()
	fd, err := syscall.Open(path, flags|syscall.O_CLOEXEC, 0o644)
	rig.Must(t, err)
	return fd
}

func tryOpen(path string, flags int) error {
	fd, err := syscall.Open(path, flags|syscall.O_CLOEXEC, 0o644)
	if err != nil {
		return err
	}
	return syscall.Close(fd)
}

func write(fd int, text string) error {
	_, err := syscall.Write(fd, []byte(text))
	return err
}

func wantErr(t *testing.T, what string, got, want error) {
	t.Helper()
	if !errors.Is(got, want) {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func TestSystemCalls(t *testing.T) {
	t.Parallel()
	acquainted := func() []string {
		hosts := rig.Cluster(t, 2)
		hosts[1].Await(".hosts/"+hosts[0].Label(".status", "host_id"), "state", "live")
		return lockspaceDirs(hosts)
	}
	rig.Confined(t, acquainted, func(dirs []string) {
		for name, check := range map[string]func(t *testing.T, here, there string){
			"holder": checkHolder, "refusals": checkRefusals, "note": checkNote, "deletion": checkDeletion, "reading": checkReading,
			"sharing": checkSharing, "conversion": checkConversion, "value": checkValue, "valueHold": checkValueNeedsItsHold,
		} {
			t.Run(name, func(t *testing.T) { check(t, dirs[0]+"/"+name, dirs[1]+"/"+name) })
		}
	})
}

func checkHolder(t *testing.T, here, there string) {
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_WRONLY)
	remote := mustOpen(t, there, syscall.O_RDONLY)
	wantErr(t, "a second open", tryOpen(here, syscall.O_WRONLY|syscall.O_NONBLOCK), syscall.EAGAIN)
	wantErr(t, "another host's open", tryOpen(there, syscall.O_RDWR|syscall.O_NONBLOCK), syscall.EAGAIN)
	wantErr(t, "locking again", syscall.Flock(fd, try), nil)
	wantErr(t, "a bystander's unlock", syscall.Flock(remote, syscall.LOCK_UN), nil)

	dup, err := syscall.Dup(fd)
	rig.Must(t, err)
	syscall.Close(fd)
	wantErr(t, "with a copy still open", syscall.Flock(remote, try), syscall.EAGAIN)
	wantErr(t, "unlock", syscall.Flock(dup, syscall.LOCK_UN), nil)
	wantErr(t, "straight after the unlock", syscall.Flock(remote, try), nil)
	wantErr(t, "the old holder", syscall.Flock(dup, try), syscall.EAGAIN)
	wantErr(t, "the old holder's write", write(dup, "x"), syscall.ENOLCK)
	wantErr(t, "unlock", syscall.Flock(remote, syscall.LOCK_UN), nil)
	wantErr(t, "the old holder again", syscall.Flock(dup, syscall.LOCK_EX), nil)
	syscall.Close(dup)
	flags, _ := unix.FcntlInt(uintptr(remote), unix.F_GETFL, 0)
	wantEqual(t, "O_APPEND after the unlock", flags&unix.O_APPEND, 0)
}

func checkRefusals(t *testing.T, here, _ string) {
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_RDWR)
	defer syscall.Close(fd)
	dir := here[:strings.LastIndexByte(here, '/')]
	status := mustOpen(t, dir+"/.status", 0)
	for _, cmd := range []int{unix.F_SETLK, unix.F_SETLKW, unix.F_GETLK, unix.F_OFD_SETLK} {
		wantErr(t, fmt.Sprint("fcntl on .status ", cmd), unix.FcntlFlock(uintptr(status), cmd, &unix.Flock_t{Type: unix.F_RDLCK}), syscall.ENOLCK)
	}
	for what, err := range map[string]error{
		"rename": syscall.Rename(here, here+"2"), "link": syscall.Link(here, here+"2"), "symlink": syscall.Symlink("x", here+"2"),
		"chmod": syscall.Chmod(here, 0o666), "chown": syscall.Chown(here, 1, 1), "mkfifo": syscall.Mkfifo(here+"2", 0o644),
		"mkdir": syscall.Mkdir(dir+"2", 0o755), "rmdir": syscall.Rmdir(dir), "create at the top": tryOpen(dir+"2", syscall.O_CREAT),
		"rm .status": syscall.Unlink(dir + "/.status"),
	} {
		wantErr(t, what, err, syscall.EPERM)
	}
	longest := dir + "/" + strings.Repeat("n", rig.ByFormat(255, 48))
	wantErr(t, "the longest name", tryOpen(longest, syscall.O_CREAT|syscall.O_WRONLY), nil)
	wantErr(t, "one more byte", tryOpen(longest+"n", syscall.O_CREAT), syscall.ENAMETOOLONG)
	wantErr(t, "a dot", tryOpen(dir+"/.mine", syscall.O_CREAT), rig.ByFormat[error](nil, syscall.EINVAL))
	wantErr(t, "a newline", tryOpen(dir+"/a\nb", syscall.O_CREAT), syscall.EINVAL)
	wantErr(t, "a missing name", tryOpen(dir+"/missing", syscall.O_WRONLY), syscall.ENOENT)
	wantErr(t, "writing .status", tryOpen(dir+"/.status", syscall.O_WRONLY), syscall.EACCES)
	wantErr(t, "locking .status", syscall.Flock(status, try), syscall.ENOLCK)
	wantEqual(t, "after all that", rig.Label(rig.Read(here), "state"), "exclusive")
}

func checkNote(t *testing.T, here, there string) {
	note := func() string { return rig.Label(rig.Read(there), "note") }
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_WRONLY)
	rig.Must(t, errors.Join(write(fd, "a\\\x1b[0m\n"), write(fd, "state free\n")))
	const escaped = `a\x5c\x1b[0m\x0astate free`
	wantEqual(t, "the note", note(), escaped)
	rig.Must(t, errors.Join(syscall.Truncate(here, 0), syscall.Utimes(here, make([]syscall.Timeval, 2))))
	wantErr(t, "too much", write(fd, strings.Repeat("x", 128)), syscall.EFBIG)
	wantEqual(t, "the note, untouched", note(), escaped)
	rig.Must(t, errors.Join(syscall.Ftruncate(fd, 0), write(fd, strings.Repeat("x", 128))))
	wantEqual(t, "the longest note", note(), strings.Repeat("x", 128))
	wantErr(t, "one more byte", write(fd, "x"), syscall.EFBIG)
	rig.Must(t, errors.Join(syscall.Flock(fd, syscall.LOCK_UN), syscall.Flock(fd, try)))
	wantEqual(t, "the next hold's note", note(), "")
	syscall.Close(fd)
}

func checkDeletion(t *testing.T, here, there string) {
	token := func(path string) int {
		n, _ := strconv.Atoi(rig.Label(rig.Read(path), "token"))
		return n
	}
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_WRONLY)
	before, local, remote := token(here), mustOpen(t, here, 0), mustOpen(t, there, 0)
	wantErr(t, "rm there", syscall.Unlink(there), syscall.EBUSY)
	syscall.Close(fd)
	wantErr(t, "rm straight after the close", syscall.Unlink(here), nil)
	wantErr(t, "a read there", tryOpen(there, syscall.O_RDONLY), syscall.ENOENT)
	fd = mustOpen(t, there, syscall.O_CREAT|syscall.O_WRONLY)
	if after := token(there); before == 0 || after <= before {
		t.Errorf("token %d follows %d", after, before)
	}
	wantErr(t, "an old descriptor here", syscall.Flock(local, try), syscall.EAGAIN)
	wantErr(t, "an old descriptor there", syscall.Flock(remote, try), syscall.EAGAIN)
	rig.Must(t, errors.Join(syscall.Flock(fd, syscall.LOCK_UN), syscall.Unlink(here)))
	wantErr(t, "a write there, by a cached name", tryOpen(there, syscall.O_WRONLY), syscall.ENOENT)
	rig.Must(t, errors.Join(tryOpen(there, syscall.O_CREAT), syscall.Unlink(here)))
	wantErr(t, "a creation there, by a cached name", tryOpen(there, syscall.O_WRONLY|syscall.O_CREAT), nil)
}

func checkReading(t *testing.T, here, there string) {
	dir := here[:strings.LastIndexByte(here, '/')]
	fd := mustOpen(t, here, syscall.O_CREAT)
	defer syscall.Close(fd)
	read := func(off int64, size int) string {
		buf := make([]byte, size)
		n, err := syscall.Pread(fd, buf, off)
		rig.Must(t, err)
		return string(buf[:n])
	}
	head := read(0, 20)
	rig.Must(t, syscall.Flock(fd, try))
	wantEqual(t, "the rest of the snapshot", rig.Label(head+read(20, 4096), "state"), "free")

	status, text := rig.Read(dir+"/.status"), read(0, 4096)
	id := rig.Label(status, "host_id")
	lines := strings.SplitAfter(text, "\n")
	want := fmt.Sprintf("state exclusive\nholder %s 1 live %s\nprocess %s %d %s", id, rig.Label(status, "host_name"), id, os.Getpid(), rig.Read("/proc/self/comm"))
	wantEqual(t, "after the leader", strings.Join(lines[17:], ""), want+"token "+rig.Label(text, "lver")+"\n")
	wantEqual(t, "on another host", rig.Read(there), strings.Join(lines[:17], "")+want)

	slot := rig.Read(dir + "/.hosts/" + id)
	wantEqual(t, "the slot", strings.Join(strings.SplitAfter(slot, "\n")[16:], ""), "extra3 0\nstate live\nfence_timeout 2\n")
	wantErr(t, "a slot never used", tryOpen(dir+"/.hosts/2000", 0), syscall.ENOENT)
	for label, want := range map[string]string{"state": "joined", "generation": "1", "io_timeout": "1", "fence_timeout": "2", "protection": "guard"} {
		wantEqual(t, label, rig.Label(status, label), want)
	}
}

func TestOrdinaryTools(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "busybox")
	hosts := rig.Cluster(t, 2)
	h := hosts[0]
	rig.Start(t, `set -e; cd "$1"; touch jobs/b; flock jobs/a true; for i in $(seq 150); do : >jobs/n$i; done; rm jobs/n1??
		[ "$(ls)" = jobs ]; [ "$(ls jobs | wc -l)" = 101 ]; [ "$(ls jobs/.hosts | wc -l)" = 2 ]
		[ "$(stat -c '%a %u' jobs jobs/a | xargs)" = "755 0 644 0" ]
		text=$(cat jobs/a); [ "$(echo "$text" | wc -l)" = 18 ]
		for tool in "busybox cat" "tail -n 99" "head -n 99" "sed -n p" "grep ."; do [ "$($tool jobs/a)" = "$text" ]; done
		[ "$(wc -c <jobs/a)" = "$(echo "$text" | wc -c)" ]; cp jobs/a "$2/copy"; [ "$(cat "$2/copy")" = "$text" ]
		df . >/dev/null; find . | grep -q n99`, h.Mountpoint, rig.Dir(t)).Want(0)

	holder := hosts[1].Hold("a")
	late := rig.Start(t, `exec 9>"$1"; flock -n 9`, h.Path("a")).AwaitBlocked()
	holder.Signal(syscall.SIGKILL)
	late.Want(0)
	h.AwaitLog(`9<FILE`)
}

func TestTakingALeaseNeedsWritePermission(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	plain, grouped := rig.StartMount(t, storage), rig.StartMount(t, storage, "--group", "4242")
	rig.Start(t, `flock "$1" true`, plain.Ready().Path("r")).Want(0)
	for _, h := range []*rig.Host{plain, grouped.Ready()} {
		rig.Start(t, asNobody+`cat "$1"`, h.Path("r")).Want(0, "state")
		rig.Start(t, asNobody+`flock -n "$1" true`, h.Path("r")).Want(65, "Operation not permitted")
		for _, script := range []string{`: >"$0"`, `flock "$0.new" true`, `rm -f "$0"`} {
			if r := rig.Start(t, asNobody+`sh -c "$2" "$1"`, h.Path("r"), script).Wait(); r.Status == 0 || !strings.Contains(r.Stderr, "Permission denied") {
				t.Errorf("%s: %+v", script, r)
			}
		}
		rig.Start(t, asNobody+`"$LEASEFS" umount "$1"`, h.Mountpoint).Want(77, "root")
	}
	rig.Start(t, `setpriv --reuid 65534 --regid 65534 --groups 4242 sh -ec '
		flock "$0" true; : >"$0"; flock "$0.new" true; rm "$0.new"; stat -c "%a %g" "$0" "${0%/*}"' "$1"`,
		grouped.Path("r")).Want(0, "664 4242\n775 4242")
}

func TestFullStorageGivesENOSPC(t *testing.T) {
	t.Parallel()
	device, disk := rig.Loop(t, rig.Blank(t, 5*mib), 512), rig.Ext4(t, 24*mib, 512, "rw")
	rig.Init(t, device)
	rig.Init(t, disk+"/leases.img")
	for _, h := range rig.Mounts(t, device, disk+"/leases.img") {
		rig.Start(t, `cd "$1"; touch a b; cat /dev/zero >>"$2/filler" 2>/dev/null; sync -f "$2"
			for i in $(seq 100); do touch c$i || break; done; [ ! -e c$i ] || exit
			# A native file is sparse, and any of its writes may need room.
			[ $LEASEFS_TEST_FORMAT = sanlock ] || : >"$2/filler"
			rm a && flock -n new flock -n b echo works; rm "$2/filler"`,
			h.Path(""), disk).Want(0, "No space left", "works")
	}
}
