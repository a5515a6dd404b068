package e2e

import (
	"fmt"
	"os"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestFcntlLocksTakeTheLease(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"any range is the whole": func(s scene) {
			s.a.do("lockf(f, EX, 1, 0)")
			s.local.want("lockf(f, EX|NB, 1, 100)", "EAGAIN")
			s.distant.want("lockf(f, SH|NB, 1, 100)", "EAGAIN").want("ofd(f, READ)", "EAGAIN").block("lockf(f, EX, 1, 100)")
			s.a.do("lockf(f, UN)")
			s.distant.granted()
		},
		"held while any range is": func(s scene) {
			s.a.do("lockf(f, SH, 10, 0)")
			s.wantLease("shared")
			s.a.do("lockf(f, EX, 2, 4)").do("lockf(f, SH, 1, 50)").do("lockf(f, UN, 1, 4)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN, 1, 5)")
			s.wantLease("shared")
			s.a.do("lockf(f, UN, 50, 0)")
			s.wantLease("shared")
			s.a.do("lockf(f, UN, 1, 50)")
			s.wantLease("free")
		},
		"ranges are limited": func(s scene) {
			s.a.do("for i in range(1024): lockf(f, EX, 1, 2*i)").want("lockf(f, EX, 1, 5000)", "ENOLCK").do("lockf(f, EX)").do("lockf(f, UN)")
			s.wantLease("free")
		},
		"flock is a rival": func(s scene) {
			s.a.do("lockf(f, EX)").want("flock(f, EX|NB)", "EAGAIN").do("flock(f, UN)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN)").do("ofd(f, WRITE)").want("flock(f, EX|NB)", "EAGAIN").do("flock(f, UN)").do("lockf(f, UN)")
			s.wantLease("exclusive")
			s.a.do("ofd(f, UNLOCK)").do("flock(f, EX)").want("lockf(f, EX|NB)", "EAGAIN").want("ofd(f, WRITE)", "EAGAIN")
			s.a.do("lockf(f, UN)").do("ofd(f, UNLOCK)")
			s.wantLease("exclusive")
		},
		"an upgrade keeps its share": func(s scene) {
			s.a.do("lockf(f, SH)")
			s.distant.do("lockf(f, SH)")
			s.a.want("lockf(f, EX|NB)", "EAGAIN").block("lockf(f, EX)")
			s.distant.want("lockf(f, EX|NB)", "EAGAIN").do("lockf(f, UN)")
			s.a.granted()
			s.wantLease("exclusive")
		},
		"a second upgrade would deadlock": func(s scene) {
			s.local.do("lockf(f, SH)")
			s.a.do("lockf(f, SH)").block("lockf(f, EX)")
			s.local.want("lockf(f, EX)", "EDEADLK").do("close(f)")
			s.a.granted()
		},
		"a signal ends a wait": func(s scene) {
			s.distant.do("lockf(f, SH)")
			s.a.do("_ = signal.signal(signal.SIGUSR1, lambda *_: 1/0)")
			for _, left := range []string{"none", "read 0+0 0"} {
				s.a.block("lockf(f, EX)")
				rig.Must(s, syscall.Kill(s.a.pid, syscall.SIGUSR1))
				wantEqual(s.T, "the call", s.a.answer(), "ZeroDivisionError('division by zero')")
				s.distant.want("rival(f, WRITE)", left)
				s.a.do("lockf(f, SH)")
			}
		},
		"a waiting thread holds up no other": func(s scene) {
			s.distant.do("lockf(f, EX)")
			s.a.do("t = threading.Thread(target=lockf, args=(f, EX)); t.start()")
			s.there.Await(s.name, "waiter", s.here.Label(".status", "host_id")+" 1 live "+s.here.Label(".status", "host_name"))
			s.a.want("lockf(f, EX|NB)", "EAGAIN").do("lockf(f, UN)")
			s.distant.do("lockf(f, UN)")
			s.a.do("t.join()")
			s.wantLease("exclusive")
		},
		"F_GETLK": func(s scene) {
			s.distant.want("rival(f, WRITE)", "none")
			s.a.do("lockf(f, SH, 1, 100)").want("rival(f, WRITE)", "none")
			s.local.want("rival(f, READ)", "none").want("rival(f, WRITE)", fmt.Sprint("read 0+0 ", s.a.pid))
			s.distant.want("rival(f, READ)", "none").want("rival(f, WRITE)", "read 0+0 0").do("flock(f, SH)")
			s.a.want("rival(f, WRITE)", "read 0+0 0")
			s.distant.do("flock(f, UN)")
			s.a.do("lockf(f, EX)").want("rival(f, WRITE)", "none").want("rival(f, READ, fcntl.F_OFD_GETLK)", "write 0+0 -1")
			s.distant.want("rival(f, READ)", "write 0+0 0").want("rival(open(main, O_RDONLY), READ)", "write 0+0 0")
			s.a.do("close(f)")
			s.local.want("rival(f, WRITE)", "none")
		},
	})
}

func TestWhoOwnsAnFcntlLock(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"a process, through any descriptor": func(s scene) {
			s.a.do("g = rw(path)").do("lockf(f, EX)").do("lockf(g, EX|NB)").do("lockf(f, UN)")
			s.wantLease("free")
		},
		"not its child": func(s scene) {
			child := s.a.do("lockf(f, EX)").fork()
			child.want("lockf(f, EX|NB)", "EAGAIN").do("lockf(f, UN)").do("close(rw(path))").exit()
			outlastPolls()
			s.wantLease("exclusive")
		},
		"the last close ends it": func(s scene) {
			s.a.do("lockf(f, EX)").do("close(f)")
			s.wantLease("free")
		},
		"so does a close that a child outlasts": func(s scene) {
			s.a.do("lockf(f, EX)").fork()
			s.distant.block("lockf(f, EX)")
			s.a.do("close(f)")
			s.distant.granted()
		},
		"and an exit": func(s scene) {
			child := s.a.fork().do("lockf(f, EX)")
			s.a.block("lockf(f, EX)")
			child.exit()
			s.a.granted()
		},
		"and the close of any descriptor": func(s scene) {
			for _, line := range []string{"g = dup(f); lockf(f, EX); close(g)", "g = rw(path); lockf(f, EX); close(g)", "lockf(f, EX); close(rw(path))"} {
				s.a.do(line)
				s.wantLease("free")
			}
		},
		"even an older one": func(s scene) {
			s.a.do("g = rw(path); lockf(g, EX); close(f)")
			s.wantLease("free")
		},
		"which can unlock as well": func(s scene) {
			s.a.do("g = rw(path); lockf(g, EX); lockf(f, UN)")
			s.wantLease("free")
		},
		"even after holds of its own": func(s scene) {
			s.a.do("lockf(f, EX); lockf(f, UN); g = rw(path); lockf(g, EX); lockf(f, UN)")
			s.wantLease("free")
		},
		"or during one": func(s scene) {
			s.a.do("lockf(f, EX); g = rw(path); lockf(g, EX); close(f)")
			s.wantLease("free")
		},
		"or a later one, after a wait": func(s scene) {
			s.distant.do("lockf(f, EX)")
			s.a.block("lockf(f, EX, 2, 0)")
			s.distant.do("lockf(f, UN)")
			s.a.granted()
			s.a.do("g = rw(path); lockf(g, SH, 1, 0); lockf(g, UN, 1, 1)")
			s.wantLease("shared")
			s.a.do("close(rw(path))")
			s.wantLease("free")
		},
		"or a copy, beside an old descriptor": func(s scene) {
			s.a.do("unlink(path); g = rw(path); h = dup(g); lockf(g, EX); close(h)")
			s.wantLease("free")
		},
		"or any, once the old ones are closed": func(s scene) {
			s.local.do("close(f); unlink(path); f = rw(path)")
			s.a.do("close(f); f = rw(path); g = rw(path); lockf(g, EX); close(f)")
			s.wantLease("free")
		},
		"but not one from before its latest lock": func(s scene) {
			// The child puts off the last closes, and f's number is reused at once.
			child := s.a.do("lockf(f, EX); g = rw(path)").fork()
			s.a.do("close(g); h = rw(path); dup2(h, f); lockf(f, EX)")
			child.exit()
			outlastPolls()
			s.wantLease("exclusive")
		},
		"nor that of an O_PATH descriptor": func(s scene) {
			s.a.do("g = open(path, O_PATH); lockf(f, EX); close(g)")
			s.wantLease("exclusive")
		},
		"it outlasts its thread": func(s scene) {
			s.a.do("t = threading.Thread(target=lockf, args=(f, EX)); t.start(); t.join()")
			outlastPolls()
			s.wantLease("exclusive")
		},
		"and the first thread": func(s scene) {
			s.a.do("lockf(f, EX)").fork()
			rest := accept(s.T, s.a.send("end_first_thread()").listener)
			rig.Eventually(s, "the first thread has ended", func() bool { return !rig.Alive(s.a.pid) })
			outlastPolls()
			s.wantLease("exclusive")
			rest.do("close(f)")
			s.wantLease("free")
		},
		"and exec": func(s scene) {
			s.a.do("set_inheritable(f, True); lockf(f, EX)").send("execv(sys.executable, sys.orig_argv)")
			accept(s.T, s.a.listener)
			outlastPolls()
			s.wantLease("exclusive")
		},
		"an OFD lock is the description's": func(s scene) {
			child := s.a.do("ofd(f, WRITE); g = rw(path)").want("ofd(g, READ)", "EAGAIN").do("close(g)").fork()
			child.do("ofd(f, WRITE)")
			s.a.exit()
			outlastPolls()
			s.wantLease("exclusive")
			child.do("ofd(f, READ)")
			s.wantLease("shared")
			child.do("close(f)")
			s.wantLease("free")
		},
	})
}

func TestFcntlLocksInTheMainTree(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"a reader shares": func(s scene) {
			s.a.do("m = open(main, O_RDONLY); lockf(m, SH)")
			s.wantLease("shared")
			s.a.do("close(m)")
			s.wantLease("free")
		},
		"a writer adopts its open's lease": func(s scene) {
			for _, calls := range [][3]string{{"lockf(m, EX|NB)", "lockf(m, SH)", "lockf(m, UN)"}, {"ofd(m, WRITE)", "ofd(m, READ)", "ofd(m, UNLOCK)"}} {
				s.a.do("m = rw(main)").want("rival(m, WRITE)", "none").do(calls[2]).do(calls[0]).do("flock(m, UN)")
				s.wantLease("exclusive")
				s.a.do(calls[1])
				s.wantLease("shared")
				s.a.do(calls[2])
				s.wantLease("free")
				s.a.do(calls[0])
				s.wantLease("exclusive")
				s.a.do("close(m)")
				s.wantLease("free")
			}
		},
		"one at a time": func(s scene) {
			child := s.a.do("m = rw(main)").fork().do("lockf(m, EX)")
			s.a.want("lockf(m, EX|NB)", "EAGAIN").want("rival(m, READ)", fmt.Sprint("write 0+0 ", child.pid)).block("lockf(m, EX)")
			child.exit()
			s.a.granted()
			s.a.do("close(open(main, O_RDONLY))") // which ends only the adoption
			s.wantLease("exclusive")
			s.a.do("flock(m, UN)")
			s.wantLease("free")
		},
		"but not from flock": func(s scene) {
			s.a.do("m = rw(main); flock(m, EX)").want("lockf(m, EX|NB)", "EAGAIN").do("lockf(m, UN)")
			s.wantLease("exclusive")
		},
	})
}

// TestFcntlLocksExclude has forked workers share one description on each host.
func TestFcntlLocksExclude(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "python3")
	counter := rig.Dir(t) + "/counter"
	var jobs []*rig.Job
	for _, h := range rig.Cluster(t, 2) {
		jobs = append(jobs, rig.Start(t, `exec python3 -c "$@"`, `
import fcntl, os, sys, time
path, counter = sys.argv[1:]
shared = os.open(path, os.O_RDWR | os.O_CREAT)
def work(release):
    for _ in range(25):
        fd = os.dup(shared)
        fcntl.lockf(fd, fcntl.LOCK_EX)
        with open(counter, "a+") as f:
            f.seek(0); n = len(f.readlines()); time.sleep(0.001); print(n, file=f)
        release(fd)
for release in (os.close, lambda fd: fcntl.lockf(fd, fcntl.LOCK_UN), lambda fd: os.close(os.open(path, os.O_RDONLY))):
    if os.fork() == 0:
        work(release); os._exit(0)
sys.exit(any([os.wait()[1] for _ in range(3)]))`, h.Path(".flock/r"), counter))
	}
	want := ""
	for i := range 2 * 3 * 25 {
		want += fmt.Sprintln(i)
	}
	for _, job := range jobs {
		job.Want(0)
	}
	wantEqual(t, "the count", rig.Read(counter), want)
}

// removeForWaiter has the waiter keep the resource, so that the name never goes.
func removeForWaiter(s scene, waiter *locker) *locker {
	s.distant.do("lockf(f, EX); unlink(path)")
	waiter.block("lockf(f, EX)")
	s.distant.do("lockf(f, UN)")
	waiter.granted()
	return waiter
}

func TestAnyDescriptorOfAFileActsOnItsFcntlLocks(t *testing.T) {
	endsBy := func(s scene, lock, end string) {
		s.a.do(lock)
		s.wantLease("exclusive")
		s.a.do(end)
		s.distant.do("lockf(f, EX); lockf(f, UN)")
	}
	byEither := func(s scene, open string) {
		endsBy(s, "g = "+open+"; lockf(g, EX)", "lockf(f, UN)")
		endsBy(s, "lockf(f, EX)", "lockf(g, UN)")
		endsBy(s, "h = "+open+"; lockf(h, EX)", "close(f)")
	}
	playScenes(t, map[string]func(scene){
		"from before other holds": func(s scene) {
			s.distant.do("lockf(f, EX); lockf(f, UN); lockf(f, SH); lockf(f, UN)")
			s.local.do("lockf(f, SH); lockf(f, UN)")
			byEither(s, "rw(path)")
		},
		"or during one, after a removal": func(s scene) {
			removeForWaiter(s, s.local).do("close(f); f = rw(path)")
			s.distant.do("lockf(f, EX)")
			s.a.do("close(f); f = rw(path)")
			s.distant.do("lockf(f, UN)")
			byEither(s, "rw(path)")
		},
		"through a link of another name": func(s scene) {
			link := fmt.Sprintf("%q", rig.Dir(s)+"/link")
			s.a.do("symlink(path, " + link + ")")
			byEither(s, "rw("+link+")")
		},
		"through proc": func(s scene) { byEither(s, "rw(f'/proc/self/fd/{f}')") },
	})
}

func TestAnUnlockThatMayMissItsLockIsRefused(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"through proc, after a removal": func(s scene) {
			s.a.do("unlink(path); g = rw(path); h = rw(f'/proc/self/fd/{g}'); lockf(g, EX, 1, 0)")
			s.a.do("lockf(h, UN, 1, 1)").do("lockf(h, EX, 1, 1)").want("lockf(h, UN)", "ENOLCK")
			s.wantLease("exclusive")
			s.a.do("lockf(g, UN)")
			s.wantLease("free")
		},
		"across a deletion that was put off": func(s scene) {
			s.a.do("lockf(f, EX); unlink(path); g = rw(path); lockf(f, UN)")
			s.a.do("lockf(g, EX); h = rw(path)").want("lockf(h, UN)", "ENOLCK")
			s.wantLease("exclusive")
		},
		"or that another host had put off": func(s scene) {
			s.distant.do("lockf(f, EX); unlink(path)")
			s.a.do("g = rw(path)")
			s.distant.do("lockf(f, UN)")
			s.a.do("lockf(g, EX); h = rw(path)").want("lockf(h, UN)", "ENOLCK")
			s.wantLease("exclusive")
		},
		"through an older open in the main tree": func(s scene) {
			s.a.do("m = open(main, O_RDONLY); n = open(main, O_RDONLY); lockf(n, SH)").want("lockf(m, UN)", "ENOLCK")
			s.wantLease("shared")
			s.here.AwaitLog("unlock or close the descriptor that locked")
		},
		"or beside one that took the lease": func(s scene) {
			s.a.do("m = rw(main); lockf(m, EX); n = open(main, O_RDONLY)").want("lockf(n, UN)", "ENOLCK").do("lockf(m, UN)")
			s.wantLease("free")
		},
	})
}

func TestFcntlLockOutlastsWhatIsNoCloseOfItsFile(t *testing.T) {
	const getFlags, replace = "fcntl.ioctl(f, 0x80086601, bytes(8))", "g = rw(path); lockf(g, EX)"
	holdsUntil := func(s scene, end string) {
		outlastPolls()
		s.distant.want("lockf(f, SH|NB)", "EAGAIN")
		s.a.do(end)
		s.distant.do("lockf(f, EX)")
	}
	playScenes(t, map[string]func(scene){
		"an ioctl for which the kernel opens it": func(s scene) {
			s.a.do("lockf(f, EX)").want(getFlags, "ENOTTY")
			holdsUntil(s, "close(open(path, O_RDONLY))")
		},
		"a close of the file that it replaced": func(s scene) {
			s.a.do("unlink(path)").do(replace).do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"or of one that was locked too": func(s scene) {
			s.a.do("lockf(f, EX); unlink(path)").do(replace).do("lockf(f, SH); lockf(f, UN); close(f)")
			holdsUntil(s, "close(rw(path))")
		},
		"or of one that another host removed": func(s scene) {
			s.distant.do("unlink(path)")
			s.a.do(replace).do("close(f)")
			holdsUntil(s, "lockf(g, UN)")
		},
		"or that its holder there was removing": func(s scene) {
			s.local.do("close(f)")
			s.distant.do("lockf(f, EX)")
			s.a.do("close(f); f = rw(path)")
			s.distant.do("unlink(path)")
			s.a.do("g = rw(path)").block("lockf(g, EX)")
			s.distant.do("lockf(f, UN)")
			s.a.granted()
			s.a.do("lockf(f, UN); close(f)")
			holdsUntil(s, "lockf(g, UN)")
		},
		"or had removed a second time": func(s scene) {
			s.distant.do("lockf(f, EX); unlink(path); g = rw(path); lockf(g, EX); close(f); f = g")
			s.a.do("g = rw(path)")
			s.distant.do("unlink(path)")
			s.a.do("h = rw(path)").block("lockf(h, EX)")
			s.distant.do("lockf(f, UN)")
			s.a.granted()
			s.a.do("close(g)")
			holdsUntil(s, "close(h)")
		},
		"or that another process there removed": func(s scene) {
			s.distant.do("lockf(f, EX)")
			rig.Must(s, os.Remove(s.there.Path(".flock/"+s.name)))
			s.distant.do("lockf(f, UN)")
			s.a.do(replace).do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"or that a sharer there removed": func(s scene) {
			s.distant.do("lockf(f, SH); unlink(path); lockf(f, UN)")
			s.a.do(replace).do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"or a host that held nothing": func(s scene) {
			s.local.do("lockf(f, EX)")
			s.distant.do("unlink(path)")
			s.a.do("g = rw(path)") // while the holder is on this mount
			s.local.do("lockf(f, UN)")
			s.a.do("lockf(g, EX); close(f)")
			holdsUntil(s, "close(g)")
		},
		"or one that was waiting": func(s scene) {
			s.local.do("lockf(f, EX)")
			s.distant.block("lockf(f, EX)")
			rig.Must(s, os.Remove(s.there.Path(".flock/"+s.name)))
			s.local.do("lockf(f, UN)")
			s.distant.granted()
			s.distant.do("lockf(f, UN)")
			s.a.do(replace).do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"or had removed for a waiter": func(s scene) {
			removeForWaiter(s, s.local).do("close(f)")
			s.a.do(replace).do("close(f)")
			holdsUntil(s, "close(rw(path))")
		},
		"or for this process": func(s scene) {
			s.local.do("close(f)")
			removeForWaiter(s, s.a).do(replace).do("lockf(f, SH); lockf(f, UN); close(f)")
			holdsUntil(s, "close(g)")
		},
		"or of such a file in the main tree": func(s scene) {
			s.a.do("m = open(main, O_RDONLY)")
			removeForWaiter(s, s.local).do("lockf(f, UN)")
			s.a.do("n = open(main, O_RDONLY); lockf(n, SH); close(m)")
			outlastPolls()
			s.wantLease("shared")
		},
		"77": func(s scene) { // a name that is a descriptor's number
			s.a.do("dup2(f, 77); unlink(path)").do(replace).do("close(open('/proc/self/fd/77', O_RDWR))")
			holdsUntil(s, "close(rw(path))")
		},
		"or of one that O_PATH has kept": func(s scene) {
			s.a.do("old = open(path, O_PATH); close(f)")
			removeForWaiter(s, s.local).do("close(f)")
			s.a.do("f = open(f'/dev/fd/{old}', O_RDWR)").do(replace).do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"or of one that nothing else had": func(s scene) {
			s.distant.do("close(f); path += '2'; f = rw(path)")
			s.a.do("path += '2'; old = open(path, O_PATH)")
			s.distant.do("lockf(f, EX); unlink(path); close(rw(path))")
			s.a.do("f = open(f'/dev/fd/{old}', O_RDWR); g = rw(path)").block("lockf(g, EX)")
			s.distant.do("lockf(f, UN)")
			s.a.granted()
			s.a.do("close(f)")
			holdsUntil(s, "close(g)")
		},
		"a close of what another host put in its place": func(s scene) {
			s.local.do("close(f)")
			removeForWaiter(s, s.a).do("close(rw(path))")
			holdsUntil(s, "close(f)")
		},
		"or of that, opened again through proc": func(s scene) {
			s.a.do("unlink(path); close(rw(path)); early = open(f'/proc/self/fd/{f}', O_RDWR)").do(replace)
			s.a.do("close(early); late = open(f'/dev/fd/{f}', O_RDWR); lockf(late, SH); close(late)")
			holdsUntil(s, "close(g)")
		},
		"a close of its successor": func(s scene) {
			s.a.do("lockf(f, EX); unlink(path); close(rw(path))")
			holdsUntil(s, "close(f)")
		},
		"or of one that was locked as well": func(s scene) {
			s.a.do("lockf(f, EX); unlink(path)").do(replace).do("close(g)")
			holdsUntil(s, "close(f)")
		},
		"a close of a replaced file that is cached": func(s scene) {
			s.a.do("m = open(main, O_RDONLY)")
			s.distant.do("unlink(path); close(rw(main))")
			s.a.do("n = open(main, O_RDONLY); lockf(n, SH); close(m)")
			outlastPolls()
			s.wantLease("shared")
			s.a.do("close(n)")
			s.wantLease("free")
		},
		"a close from before the latest lock": func(s scene) {
			child := s.a.do("unlink(path)").do(replace).fork()
			s.a.do("h = rw(path); dup2(h, g); lockf(f, EX)")
			child.exit()
			holdsUntil(s, "close(f); close(g)")
		},
	})
}

func TestFcntlLocksOnARemovedFileAndItsSuccessorAreApart(t *testing.T) {
	playScenes(t, map[string]func(scene){
		"the lease is held until both are unlocked": func(s scene) {
			s.a.do("lockf(f, EX, 1, 0)")
			s.local.do("unlink(path)")
			s.a.do("g = rw(path); lockf(g, EX, 1, 0); lockf(f, EX, 1, 1); lockf(g, UN)").do("lockf(f, UN, 1, 0)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN, 1, 1)")
			s.wantLease("free")
		},
		"each unlocks its own": func(s scene) {
			s.distant.do("lockf(f, EX); unlink(path); lockf(f, UN)")
			s.a.do("g = rw(path); lockf(f, EX, 1, 0); lockf(g, EX, 1, 1); lockf(g, UN, 1, 1)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN, 1, 0)")
			s.wantLease("free")
		},
		"in the stronger mode": func(s scene) {
			s.a.do("unlink(path); g = rw(path); lockf(f, EX); lockf(g, SH)")
			s.wantLease("exclusive")
			s.a.do("lockf(g, EX, 1, 0); lockf(g, UN, 1, 0)")
			s.wantLease("exclusive")
			s.a.do("lockf(f, UN)")
			s.wantLease("shared")
			s.a.do("lockf(g, UN)")
			s.wantLease("free")
		},
		"an exit ends both": func(s scene) {
			child := s.a.do("unlink(path); g = rw(path)").fork().do("lockf(f, EX); lockf(g, EX)")
			s.distant.block("lockf(f, EX)")
			child.exit()
			s.distant.granted()
		},
	})
}

func TestFcntlLockOutlastsACloseFromBeforeADeadHostsHold(t *testing.T) {
	playScenes(t, map[string]func(scene){"r": func(s scene) {
		s.local.do("close(f)")
		s.distant.do("lockf(f, EX); unlink(path)")
		s.a.block("lockf(f, EX)")
		s.there.Signal(syscall.SIGKILL)
		s.a.granted()
		s.a.do("g = rw(path); lockf(g, EX); close(f)")
		outlastPolls()
		s.local.want("flock(rw(path), EX|NB)", "EAGAIN")
	}})
}
