package e2e

import (
	"io/fs"
	"path/filepath"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestDirectoriesCanBeWalkedButNotLocked(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "busybox")
	rig.NeedProgram(t, "perl")
	h := rig.Cluster(t, 1)[0]
	inMount(t, h, `touch jobs/needle`).Want(0)
	for _, dir := range []string{".", "jobs", "jobs/", "jobs/.lvb", "jobs/.hosts", "jobs/.flock"} {
		for _, script := range []string{
			`flock "$1" echo ran`, `flock -ns "$1" echo ran`, `exec 9<"$1" && flock 9 && echo ran`,
			`dash -c '(flock 9 && echo ran) 9<"$0"' "$1"`, `busybox sh -c '(flock 9 && echo ran) 9<"$0"' "$1"`,
		} {
			if r := inMount(t, h, script, dir).Wait(); r.Status == 0 || r.Stdout != "" || !strings.Contains(r.Stderr, "No locks available") {
				t.Errorf("%s, on %s: %+v", script, dir, r)
			}
		}
	}
	h.AwaitLog("lock a file in it")

	for _, walker := range []string{
		`ls -R`, `find`, `du -a`, `grep -rl needle .`, `tar -cvf /dev/null .`, `echo */*`, `dash -c 'echo */*'`, `df . && sync . && ls jobs`,
		`busybox ls -R`, `busybox find`, `busybox du -a`, `busybox grep -rl needle .`,
		`perl -e 'sysopen(D, "jobs", 0) and chdir D and print <*>'`,
	} {
		inMount(t, h, walker).Want(0, "needle")
	}
	found := 0
	rig.Must(t, filepath.Walk(h.Mountpoint, func(_ string, info fs.FileInfo, err error) error {
		if err == nil && info.Name() == "needle" {
			found++
		}
		return err
	}))
	wantEqual(t, "the resource, its value and its lock file", found, 3)
}

// lockDirs prints the directories that it could lock, however it opened them.
const lockDirs = `use Fcntl qw(:DEFAULT :flock);
for $path (@ARGV) { for $flags (0, O_DIRECTORY) { for $mode (LOCK_EX, LOCK_SH) {
	sysopen D, $path, $flags or die "$path: $!";
	opendir E, $path and closedir E or die; # another open and close change nothing
	print "locked $path\n" if flock D, $mode | LOCK_NB;
	close D;
}}}
print "tried all\n"`

func TestNoProgramGetsALockOnADirectory(t *testing.T) {
	root := debian(t)
	t.Parallel()
	rig.NeedProgram(t, "perl")
	for who, script := range map[string]string{"root": `as=; mount=${mount#"` + asNobody + `"}`, "a user": `as="` + asNobody + `"`} {
		t.Run(who, func(t *testing.T) {
			t.Parallel()
			r := rig.OnMachine(t, userMachine+script+`
				$mount; $as perl -e "$1" mnt mnt/jobs mnt/jobs/.lvb mnt/jobs/.hosts mnt/jobs/.flock
				await $as fusermount3 -qu mnt; await test ! -e pid`, root, lockDirs).Want(0)
			wantEqual(t, "the output", r.Stdout, "tried all\n")
		})
	}
}

func TestDirectoryStaysUnlockableWhenItsMountIsMovedOrCovered(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	r := rig.OnMachine(t, `mkdir -p a/mnt part; mount --make-rprivate /
		"$LEASEFS" mount --create jobs --io-timeout 1 --log-file "$PWD/log" img a/mnt
		mount --bind a/mnt/jobs part; mv a b; perl -e "$1" b/mnt b/mnt/jobs
		exec 8<b/mnt/jobs/.status; mount -t tmpfs none b; perl -e "$1" part part/.lvb
		cd part; umount -l ../part; perl -e "$1" . 2>&1 || true`, lockDirs).Want(0)
	if !strings.HasPrefix(r.Stdout, "tried all\ntried all\n.: No locks available") {
		t.Errorf("%+v", r)
	}
}

func TestListingDelaysNoUnmountAndNoDeath(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "python3")
	h := newMount(t, rig.Binary())
	rig.Start(t, `exec python3 -c 'import ctypes, os, sys; os.listdir(sys.argv[1]); sys.exit(ctypes.CDLL(None).umount(sys.argv[1].encode()))' "$1"`, h.Mountpoint).Want(0)
	h.Want(0)

	// Some of these are killed within their own open of a directory.
	for range 8 {
		h := rig.StartMount(t, rig.Storage(t), "--read-only").Ready()
		lister := rig.Start(t, `exec python3 -uc 'import os, sys
while True: os.close(os.open(sys.argv[1], 0)); print("opened")' "$1"`, h.Mountpoint).AwaitOutput("opened")
		h.Signal(syscall.SIGKILL)
		h.Want(137)
		lister.Want(1)
	}
}

func TestAWaitForADirectoryFails(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	rig.NeedProgram(t, "python3")
	h := rig.Cluster(t, 1)[0]
	inMount(t, h, `perl -e 'open D, "jobs" or die; flock D, 2 or print "$!\n"'`).Want(0, "No locks available")
	h.AwaitLog("lock a file in it")

	// Another thread's wait for a local file goes on.
	inMount(t, h, `python3 -c '
import fcntl, os, sys, threading, time
held, wanted = (os.open(sys.argv[1], os.O_CREAT) for _ in range(2))
fcntl.flock(held, fcntl.LOCK_EX)
def wait(fd):
    try: fcntl.flock(fd, fcntl.LOCK_SH); print("locked")
    except OSError as e: print(e.strerror)
threading.Thread(target=wait, args=[wanted]).start()
time.sleep(0.1)
waiter = threading.Thread(target=wait, args=[os.open("jobs/.flock", os.O_DIRECTORY)])
waiter.start(); waiter.join(); os.close(held)' "$1"`, rig.Dir(t)+"/local").Want(0, "No locks available\nlocked\n")
}

// waitForLock and pollForLock print if they get the lock of a directory.
const (
	waitForLock = `exec perl -e '$| = 1; open D, $ARGV[0] or die; print "opened\n"; 1 until flock D, 2; print "locked\n"' "$1"`
	pollForLock = `exec perl -e '$| = 1; open D, $ARGV[0] or die; print "opened\n"; select undef, undef, undef, 0.01 until flock D, 6; print "locked\n"' "$1"`
)

func TestDirectoryStaysLockedWhenTheDaemonOrItsKeeperGoes(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "perl")
	for name, end := range map[string]func(*testing.T, *rig.Host){
		"crash":                       crash,
		"unmount":                     func(t *testing.T, h *rig.Host) { rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0); h.Wait() },
		"keeper killed, then a crash": func(t *testing.T, h *rig.Host) { replaceKeeper(t, h, syscall.SIGKILL); crash(t, h) },
		"keeper stopped":              func(t *testing.T, h *rig.Host) { replaceKeeper(t, h, syscall.SIGSTOP) },
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			h := newMount(t, rig.Binary())
			lockers := []*rig.Job{
				rig.Start(t, waitForLock, h.Path("")).AwaitOutput("opened"),
				rig.Start(t, pollForLock, h.Mountpoint).AwaitOutput("opened"),
			}
			end(t, h)
			time.Sleep(500 * time.Millisecond)
			for _, locker := range lockers {
				locker.Signal(syscall.SIGKILL)
				wantEqual(t, "the output", locker.Want(137).Stdout, "opened\n")
			}
		})
	}
}

func replaceKeeper(t *testing.T, h *rig.Host, sig syscall.Signal) {
	keeper := h.Helper("lease-dirs")
	rig.Must(t, syscall.Kill(keeper, sig))
	rig.Eventually(t, "there is another keeper", func() bool { return h.Helper("lease-dirs") != keeper })
	inMount(t, h, `ls -R . jobs/.hosts`).Want(0)
}

func TestKeeperStaysJustAsLongAsAWaiterThatItCannotSee(t *testing.T) {
	root := debian(t)
	t.Parallel()
	rig.NeedProgram(t, "python3")
	rig.OnMachine(t, userMachine+`$mount; `+asNobody+`/usr/bin/python3 -c '
import ctypes, fcntl, os
PR_SET_DUMPABLE = 4
ctypes.CDLL(None).prctl(PR_SET_DUMPABLE, 0, 0, 0, 0)
fcntl.flock(os.open("mnt/jobs", os.O_RDONLY), fcntl.LOCK_EX)' &
		await grep -q -- "-> FLOCK.* $! " /proc/locks; kill -9 $(<pid); sleep 0.5
		kill $!; wait $! || echo "ended with $?"
		await eval '! grep -qsx lease-dirs /proc/[0-9]*/comm'`, root).Want(0, "ended with 143")
}
