package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func treeHosts(t *testing.T, resources int) (a, b *rig.Host) {
	t.Parallel()
	disk := rig.NativeDisks(t, 1, "--io-timeout", "2", "--resources", fmt.Sprint(resources))[0]
	hosts := rig.Mounts(t, disk, disk)
	return hosts[0], hosts[1]
}

func TestTreeIsTheSameOnEveryHost(t *testing.T) {
	a, b := treeHosts(t, 200)
	inDir(t, a, `mkdir -p a/b/c .d && touch a/b/c/r a/.status a/.lvb .x a%2Fb 'a/x (deleted)' && flock a/b/c/r sh -c 'echo 7 >.lvb/a/b/c/r'`).Want(0)
	const tree = "d .d\nf .x\nd a\nf a%2Fb\nf a/.lvb\nf a/.status\nd a/b\nd a/b/c\nf a/b/c/r\nf a/x (deleted)\n"
	for _, top := range []string{".", ".lvb"} {
		list := inDir(t, b, `cd $1; find . -mindepth 1 -regex './.\(flock\|hosts\|lvb\|status\)' -prune -o -printf '%y %P\n' | LC_ALL=C sort -k2`, top).Want(0)
		wantEqual(t, "the tree in "+top, list.Stdout, tree)
	}
	inDir(t, b, `cat .lvb/a/b/c/r; stat -f -c %l . a/b ..`).Want(0, "7\n255\n255\n255\n")

	holder := a.Hold("a/b/c/r")
	inDir(t, b, `flock -n a/b/c/r true`).Want(1)
	inDir(t, b, `rm -r a/b`).Want(1, "busy")
	waiter := inDir(t, b, `cd a/b; run c/r printenv LEASEFS_TOKEN && run ../.status true && run ../../.x true`)
	rig.Leasefs(t, "request", a.Path("a/b/c/r")).Want(0)
	holder.Want(143)
	waiter.Want(0)
	a.AwaitLog("name=a/b/c/r")

	inDir(t, b, `flock a/b/c/r rm a/b/c/r && rmdir a/b/c && rm -r a .d .x a%2Fb && mkdir -p a/b && touch a/b/new && rm -r a`).Want(0)
	wantEqual(t, "what is left", inDir(t, a, `LC_ALL=C ls -A`).Want(0).Stdout, ".flock\n.hosts\n.lvb\n.status\n")
}

func TestTreeRefusals(t *testing.T) {
	a, _ := treeHosts(t, 8)
	long := strings.Repeat("n", 255)
	inDir(t, a, `mkdir -p d/$1 && touch f d/$1/$1`, long).Want(0)
	for script, want := range map[string]string{
		`mkdir d`: "File exists", `mkdir f`: "File exists", `mkdir no/d`: "No such file", `touch no/f`: "No such file",
		`rmdir d`: "not empty", `rmdir f`: "Not a directory", `mkdir f/d`: "Not a directory", `unlink d`: "Is a directory", `: >d`: "Is a directory",
		`mkdir d/n$1`: "too long", `touch n$1`: "too long", `cat .lvb/d/n$1`: "too long",
		`touch .flock/.status`: "Invalid argument", `mkdir .flock`: "File exists", `touch $'d/\n'`: "Invalid argument",
		`mkdir .lvb/d/e`: "not permitted", `rmdir .lvb/d`: "not permitted", `touch .lvb/d/f`: "not permitted", `rmdir .lvb`: "not permitted", `mv f d`: "not permitted",
		`flock d true`: "No locks", `flock .lvb/d true`: "No locks",
		`run d true`: "is a directory", `run ../jobs true`: "is a directory", `"$LEASEFS" umount d`: "name its mountpoint",
		`run .lvb/d/x true`: "not a leasefs resource", `run .flock true`: "not a leasefs resource", `run d/n$1 true`: "the limit is 255",
	} {
		if r := inDir(t, a, script, long).Wait(); r.Status == 0 || !strings.Contains(r.Stderr, want) {
			t.Errorf("%s: got %+v, want %q", script, r, want)
		}
	}
	inDir(t, a, `for i in {1..200}; do mkdir d/$i || exit; done`).Want(1, "No space left")
}

func TestFlatLockspacePointsToConvert(t *testing.T) {
	t.Parallel()
	h := rig.SanlockCluster(t, 1)[0]
	inDir(t, h, `stat -f -c %l .; mkdir d`).Want(1, "48\n", "not permitted")
	h.AwaitLog("leasefs convert")
	wantEqual(t, "format", h.Label(".status", "format"), "sanlock")
	wantEqual(t, "disks", h.Label(".status", "disks"), "")
}

func TestNameChangesItsKindOnAnotherHost(t *testing.T) {
	a, b := treeHosts(t, 200)
	gate := filepath.Join(rig.Dir(t), "gate")
	inDir(t, a, `touch f; mkdir d gone; touch gone/r`).Want(0)
	stale := inDir(t, a, `exec 7<f 8<gone/r; cd gone; echo ready; until [ -e "$1" ]; do sleep 0.02; done
		flock 7 || echo file; flock 8 || echo parent; touch new || mkdir new`, gate).AwaitOutput("ready")
	inDir(t, b, `rm -r f d gone && mkdir f && touch d f/r`).Want(0)
	rig.Must(t, os.WriteFile(gate, nil, 0o644))
	stale.Want(1, "file\nparent\n", "Stale file handle", "No such file")
	inDir(t, a, `until [ -d f -a -f d -a -d .lvb/f -a -f .lvb/d ]; do sleep 0.05; done; flock f/r flock d true`).Want(0)

	holder := a.Hold("d")
	inDir(t, b, `flock -n d true`).Want(1)
	holder.Signal(syscall.SIGKILL)
	inDir(t, b, `flock d true; rm -r d f && mkdir d gone && touch f`).Want(0)
	inDir(t, a, `until [ -d d -a -f f ]; do sleep 0.05; done; flock f flock d/r flock gone/r true`).Want(0)
}

func TestRmdirRacesWithCreation(t *testing.T) {
	a, b := treeHosts(t, 200)
	dir := rig.Dir(t)
	const racer = `for i in {1..25}; do
			mkdir -p d; flock d/r sh -c 'mkdir $0/in || echo two holders; test -e d/r || echo no name; rmdir $0/in' "$1"; rm -f d/r; rmdir d
		done 2>&1 | grep -Ev 'No such file|not empty|busy|File exists|Stale file'`
	for _, job := range []*rig.Job{inDir(t, a, racer, dir), inDir(t, b, racer, dir)} {
		wantEqual(t, "surprises", job.Wait().Stdout, "")
	}
	// A file that outlived its directory would show in the next of that name.
	inDir(t, a, `mkdir -p d && rm -f d/r && rmdir d && mkdir d && test -z "$(ls -A d)"`).Want(0)
}

// The kernel neither takes nor tells a path of over 4095 bytes.
func TestVeryDeepHolderIsFoundAndItsDirectoryCannotBeLocked(t *testing.T) {
	rig.NeedProgram(t, "python3")
	a, _ := treeHosts(t, 200)
	rig.Start(t, `cd "$1"; exec python3 -c "$2"`, a.Path(""), `
import fcntl, os
for i in range(18):
    os.mkdir("n" * 255); os.chdir("n" * 255)
try:
    fcntl.flock(os.open(".", os.O_DIRECTORY), fcntl.LOCK_EX | fcntl.LOCK_NB)
except BlockingIOError:
    print("locked already")`).Want(0, "locked already")

	// The receiver is no relative of the taker, so only its descriptor gives it away.
	socket := filepath.Join(rig.Dir(t), "socket")
	receiver := rig.Start(t, `exec python3 -uc "$1" "$2"`, `
import socket, sys, time
s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.bind(sys.argv[1]); print("listening")
socket.recv_fds(s, 1, 1); print("received"); time.sleep(600)`, socket).AwaitOutput("listening")
	rig.Start(t, `cd "$1"; exec python3 -c "$2" "$3"`, a.Path(""), `
import os, socket, sys
for i in range(18):
    os.chdir("n" * 255)
s = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM); s.connect(sys.argv[1])
socket.send_fds(s, [b"x"], [os.open("r" * 200, os.O_CREAT | os.O_WRONLY)])`, socket).Want(0)
	receiver.AwaitOutput("received")
	crash(t, a)
	wantEqual(t, "the receiver runs", receiver.Running(), false)
	a.AwaitLog(".../" + strings.Repeat("r", 200))
}
