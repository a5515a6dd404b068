package e2e

import (
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// These tests are of descriptors that their takers have passed on.

func TestTakingTheNextLeaseLeavesAJobUnderItsOwn(t *testing.T) {
	t.Parallel()
	h, c := newMount(t, rig.Binary()), cast{}
	c.start(t, h, `touch b; exec 8>a 9<b; ( until [ -e b.done ]; do sleep 0.05; done; orphan dies-orphan; exec sleep 600 ) &
		exec 8>&-; flock 9; flock -u 9; touch b.done; wait`, "dies-orphan")
	rig.Leasefs(t, "umount", "--force", h.Mountpoint).Want(0)
	c.want(t)
}

func TestContainersInitShieldsNoOrphanOfAJob(t *testing.T) {
	t.Parallel()
	h, c := newMount(t, rig.Binary()), cast{}
	c.start(t, h, `worker() { read pid _ </proc/self/stat; echo dies-orphan $pid; exec sleep 200; }; export -f worker
		exec unshare -pf --kill-child bash -c 'exec 9>r; ( ( exec 9>&-; worker & ); echo adopted; exec sleep 600 ) & exec 9>&-; sleep 600; :'`, "dies-orphan").AwaitOutput("adopted")
	rig.Start(t, `"$LEASEFS" request --force "$1" && flock "$1" true`, h.Path("r")).Want(0)
	c.want(t)
}

// subreaper hands a lease on to a job whose orphan it adopts, and then starts a child of its own.
func subreaper(own string) string {
	return `exec python3 -u -c '
import ctypes, os, subprocess, time
PR_SET_CHILD_SUBREAPER = 36
ctypes.CDLL(None).prctl(PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
os.dup2(fd := os.open("r", os.O_WRONLY | os.O_CREAT), 9); os.close(fd)
subprocess.Popen(["bash", "-c", "orphan dies-orphan; echo dies-job $$; exec sleep 600"], pass_fds=[9]); os.close(9)
print("` + own + `", subprocess.Popen(["sleep", "200"]).pid); print("taker", os.getpid()); time.sleep(200)'`
}

func TestSubreaperShieldsNoOrphanOfAJob(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "python3")
	for _, newGuard := range []bool{false, true} {
		h, c := newMount(t, rig.Binary()), cast{}
		c.start(t, h, subreaper("own"), "dies-orphan", "dies-job", "own", "taker")
		if newGuard {
			h.ReplaceGuard()
		}
		crash(t, h)
		c.want(t)
	}
}

func TestOrphansOfAServerThatWasSentTheDescriptorAreStopped(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "python3")
	h, c := newMount(t, rig.Binary()), cast{}
	c.start(t, h, `exec python3 -u -c '
import os, socket, subprocess, time
subprocess.run(["bash", "-c", "orphan earlier"])
x, y = socket.socketpair()
if os.fork() == 0:
    socket.send_fds(y, [b"x"], [os.open("r", os.O_WRONLY | os.O_CREAT)]); os._exit(0)
socket.recv_fds(x, 1, 1); os.wait()
subprocess.run(["bash", "-c", "orphan dies-orphan"]); print("dies-server", os.getpid()); time.sleep(200)'`, "earlier", "dies-orphan", "dies-server")
	crash(t, h)
	c.want(t)
}

func TestTakersOtherChildrenOutliveTwoLossesInARow(t *testing.T) {
	t.Parallel()
	// The job must last until the second loss, which then kills it.
	h, other, c := newMount(t, rig.Binary(), "--fence-timeout", "60"), newMount(t, rig.Binary()), cast{}
	c.start(t, h, `exec 8>a 9>`+other.Path("b")+`; ( trap '' TERM; exec sleep 600 ) & echo dies-job $!; exec 8>&- 9>&-; sleep 600 & echo bystander $!; echo giver $$; wait; exec sleep 600`, "dies-job", "bystander", "giver")
	first := rig.Leasefs(t, "umount", "--force", h.Mountpoint)
	h.AwaitLog("signal=SIGTERM")
	rig.Leasefs(t, "umount", "--force", other.Mountpoint).Want(0)
	first.Want(0)
	c.want(t)
}

func TestReceivedLeaseIsKeptWhileTheReceiversChildrenAreStopped(t *testing.T) {
	t.Parallel()
	h, c := newMount(t, rig.Binary()), cast{}
	c.start(t, h, `exec python3 -u -c '
import os, socket, subprocess, time
x, y = socket.socketpair()
if os.fork() == 0:
    socket.send_fds(y, [b"x"], [os.open(n, os.O_WRONLY | os.O_CREAT) for n in "ab"]); os._exit(0)
socket.recv_fds(x, 1, 2); os.wait()
print("server", os.getpid())
subprocess.Popen(["bash", "-c", "trap \"\" TERM; echo worker $$; exec sleep 200"]); time.sleep(200)'`, "server", "worker")
	rig.Leasefs(t, "request", h.Path("a")).Want(0)
	rig.Eventually(t, "the server has gone", func() bool { return !rig.Alive(c["server"]) })
	time.Sleep(300 * time.Millisecond)
	wantEqual(t, "worker lives", rig.Alive(c["worker"]), true)
	rig.Start(t, `flock -n "$1" true`, h.Path("b")).Want(1)
}

func TestDescriptorOfAFileBoundUnderAnotherNameIsFound(t *testing.T) {
	t.Parallel()
	h, c, lock := newMount(t, rig.Binary()), cast{}, rig.Dir(t)+"/lock"
	c.start(t, h, `touch r `+lock+`; exec unshare -m bash -c 'mount --bind r "$0" && cd / && exec python3 -u -c "$1" "$0"' `+lock+` '
import os, socket, sys, time
x, y = socket.socketpair()
if os.fork() == 0:
    socket.send_fds(y, [b"x"], [os.open(sys.argv[1], os.O_WRONLY)]); os._exit(0)
socket.recv_fds(x, 1, 1); os.wait()
print("dies-server", os.getpid()); time.sleep(200)'`, "dies-server")
	crash(t, h)
	c.want(t)
}

func TestOtherChildrenOfAReceiverThatHasExitedAreStopped(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "python3")
	h, c := newMount(t, rig.Binary()), cast{}
	c.start(t, h, `( `+handOnAndExit+` ) & until [ -e r ]; do sleep 0.05; done; orphan neighbour; wait`, "dies-sibling", "dies-heir", "starter", "neighbour")
	crash(t, h)
	c.want(t)
}
