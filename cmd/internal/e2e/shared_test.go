package e2e

import (
	"errors"
	"fmt"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

const share = syscall.LOCK_SH | syscall.LOCK_NB

// labels returns those that follow the leader in a resource's text.
func labels(text string) string {
	var found []string
	for line := range strings.Lines(text) {
		found = append(found, strings.Fields(line)[0])
	}
	return strings.Join(found[min(17, len(found)):], " ")
}

// sharer starts a job that shares a resource until it is signalled.
func sharer(t *testing.T, path string) *rig.Job {
	t.Helper()
	return rig.Start(t, `exec flock -s -F "$1" sh -c 'echo held; exec sleep 600'`, path).AwaitOutput("held")
}

// wantStopped wants the jobs to die of SIGTERM.
func wantStopped(t *testing.T, jobs ...*rig.Job) {
	t.Helper()
	for _, job := range jobs {
		job.Want(143)
	}
}

func checkSharing(t *testing.T, here, there string) {
	a, b, remote, rival := mustOpen(t, here, syscall.O_CREAT), mustOpen(t, here, 0), mustOpen(t, there, 0), mustOpen(t, there, 0)
	rig.Must(t, errors.Join(syscall.Flock(a, share), syscall.Flock(b, share), syscall.Flock(a, share)))
	wantEqual(t, "two sharers here", labels(rig.Read(here)), "state holder process process")
	wantErr(t, "an exclusive try there", syscall.Flock(rival, try), syscall.EAGAIN)
	rig.Must(t, syscall.Flock(remote, share))
	wantEqual(t, "the state", rig.Label(rig.Read(there), "state"), "shared")
	wantEqual(t, "two hosts", labels(rig.Read(there)), "state holder holder process process")
	wantErr(t, "an open for writing", tryOpen(here, syscall.O_WRONLY|syscall.O_NONBLOCK), syscall.EAGAIN)
	wantErr(t, "rm", syscall.Unlink(here), syscall.EBUSY)
	rig.Must(t, errors.Join(syscall.Flock(remote, syscall.LOCK_UN), syscall.Flock(a, syscall.LOCK_UN)))
	wantErr(t, "with one sharer left", syscall.Flock(rival, try), syscall.EAGAIN)
	syscall.Close(b)
	wantErr(t, "straight after its close", syscall.Flock(a, try), nil)
	wantErr(t, "sharing against that", syscall.Flock(remote, share), syscall.EAGAIN)
}

func checkConversion(t *testing.T, here, there string) {
	token := func() (n int) {
		fmt.Sscan(rig.Label(rig.Read(here), "token"), &n)
		return n
	}
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_WRONLY)
	first, local, remote := token(), mustOpen(t, here, 0), mustOpen(t, there, 0)
	rig.Must(t, errors.Join(syscall.Flock(fd, share), write(fd, "reading")))
	wantEqual(t, "after the downgrade", labels(rig.Read(here)), "state holder process note")
	for name, other := range map[string]int{"here": local, "there": remote} {
		rig.Must(t, syscall.Flock(other, share))
		wantErr(t, "an upgrade beside a sharer "+name, syscall.Flock(fd, try), syscall.EAGAIN)
		wantErr(t, "that sharer's upgrade, since the share is kept", syscall.Flock(other, try), syscall.EAGAIN)
		rig.Must(t, syscall.Flock(other, syscall.LOCK_UN))
	}
	rig.Must(t, syscall.Flock(local, share))
	syscall.Close(local)
	wantErr(t, "an upgrade straight after a close", syscall.Flock(fd, try), nil)
	if second := token(); first == 0 || second <= first {
		t.Errorf("token %d follows %d", second, first)
	}
	wantErr(t, "sharing after the upgrade", syscall.Flock(remote, share), syscall.EAGAIN)
}

func TestSharersAndWaiters(t *testing.T) {
	t.Parallel()
	storage := rig.Storage(t)
	// Only a later scan finds a sharer without its mark, and that must be before SIGKILL.
	a, b := rig.StartMount(t, storage, "--fence-timeout", "60"), rig.StartMount(t, storage)
	a.Ready()
	b.Ready()

	t.Run("upgraders do not deadlock", func(t *testing.T) {
		dir := rig.Dir(t)
		rig.Start(t, `touch "$1"`, a.Path("up")).Want(0)
		var jobs []*rig.Job
		for _, h := range []*rig.Host{a, a, b} {
			jobs = append(jobs, rig.Start(t, `cd "$2"; exec 9<"$1"; flock -s 9 || exit; echo held; until [ -e go ]; do sleep 0.02; done
				flock 9 && mkdir alone && sleep 0.1 && rmdir alone && cat <&9`, h.Path("up"), dir).AwaitOutput("held"))
		}
		rig.Run(t, "touch", dir+"/go")
		for _, j := range jobs {
			j.Want(0, "state exclusive", "token")
		}
	})
	t.Run("a downgrade lets no waiter in, and later sharers queue", func(t *testing.T) {
		dir := rig.Dir(t)
		holder := rig.Start(t, `exec 9>"$1" || exit; echo why >&9; echo held; until [ -e "$2/go" ]; do sleep 0.02; done
			flock -s 9 && echo shared && exec sleep 600`, a.Path("down"), dir).AwaitOutput("held")
		writer := rig.Start(t, `exec flock "$1" touch "$2/written"`, b.Path("down"), dir)
		a.Await("down", "waiter", b.Label(".status", "host_id")+" 1 live "+b.Label(".status", "host_name"))
		wantEqual(t, "the labels", labels(rig.Start(t, `cat "$1"`, a.Path("down")).Want(0).Stdout), "state holder process note waiter token")
		rig.Run(t, "touch", dir+"/go")
		holder.AwaitOutput("shared")
		rig.Start(t, `flock -n -s "$1" true`, a.Path("down")).Want(1)
		reader := rig.Start(t, `exec flock -s "$1" test -e "$2/written"`, a.Path("down"), dir).AwaitBlocked()
		wantEqual(t, "the writer still waits", writer.Running(), true)
		holder.Signal(syscall.SIGKILL)
		writer.Want(0)
		reader.Want(0)
	})
	t.Run("umount names and stops every sharer", func(t *testing.T) {
		rig.NeedProgram(t, "perl")
		one, two, remote := sharer(t, a.Path("r")), sharer(t, a.Path("r")), sharer(t, b.Path("r"))
		unmarked := rig.Start(t, `exec 0<"$1"; flock -s 0; exec perl -MFcntl -e '$|=1; fcntl(STDIN, F_SETFL, 0); print "held"; sleep 600'`, a.Path("r")).AwaitOutput("held")
		rig.Leasefs(t, "umount", a.Mountpoint).Want(1, fmt.Sprint("process ", one.PID, ","), fmt.Sprint("process ", two.PID, ","))
		rig.Leasefs(t, "umount", "--force", a.Mountpoint).Want(0)
		wantStopped(t, one, two, unmarked)
		wantEqual(t, "the other host's sharer lives", remote.Running(), true)
		wantEqual(t, "what is left", labels(rig.Start(t, `cat "$1"`, b.Path("r")).Want(0).Stdout), "state holder process")
	})
}

func TestSharersAreFenced(t *testing.T) {
	t.Parallel()
	h := newHandover(t, plainStorage)
	others := []*rig.Job{sharer(t, h.old.Path("r")), sharer(t, h.old.Path("r"))}
	waiter := h.start(`exec 9<"$1"; flock -s 9 || exit; family; wait`)
	reader := rig.Start(t, `exec 8<"$1"; echo reading; exec sleep 600`, h.old.Path("r")).AwaitOutput("reading")
	others[0].Signal(syscall.SIGKILL) // its release must not take the others off the guard's list
	others[0].Wait()
	rig.Start(t, `cat "$1"`, h.old.Path("r")).Want(0, "state shared")
	h.old.Signal(syscall.SIGKILL)
	h.finish(waiter)
	wantStopped(t, others[1])
	wantEqual(t, "the reader lives", reader.Running(), true)
}

func TestRootsShareLendsAUserNoAuthority(t *testing.T) {
	t.Parallel()
	h := rig.Mount(t, rig.Storage(t), "--group", "65534")
	roots := sharer(t, h.Path("r"))
	rig.Start(t, `exec 9<"$1"; `+asOther+`flock -s 9`, h.Path("r")).Want(65, "Operation not permitted")
	victim := rig.Start(t, `exec 9<"$1"; `+asNobody+`flock -s 9 || exit; exec `+asOther+`sh -c 'echo lent; exec sleep 600'`, h.Path("r")).AwaitOutput("lent")
	umount := rig.Leasefs(t, "umount", "--force", h.Mountpoint)
	h.AwaitLog("outlived SIGKILL")
	wantStopped(t, roots)
	wantEqual(t, "the other user's process lives", victim.Running(), true)
	victim.Signal(syscall.SIGKILL)
	umount.Want(0)
}

// A caller that was told of a failure would go on as the only holder.
func TestDowngradeThatCannotBeWrittenSucceeds(t *testing.T) {
	t.Parallel()
	storage, dir := rig.Storage(t), rig.Dir(t)
	path := rig.NewFaultyPath(t, storage)
	hosts := rig.Mounts(t, path.Path, storage)
	job := rig.Start(t, `exec 9>"$1"; echo held; until [ -e "$2/go" ]; do sleep 0.02; done
		flock -s 9; echo "ended with $?"; exec sleep 600`, hosts[0].Path("r"), dir).AwaitOutput("held")
	path.Set(t, rig.Fail)
	rig.Run(t, "touch", dir+"/go")
	job.AwaitOutput("ended with")
	path.Set(t, rig.Healthy)
	wantEqual(t, "the output", job.Stdout(), "held\nended with 0\n")
	rig.Start(t, `flock -s "$1" true && ! flock -n "$1" true`, hosts[1].Path("r")).Want(0)
}
