package e2e

import (
	"bufio"
	"fmt"
	"net"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// locker is a process that makes the calls that it is told to, in Python; see testdata/locker.py.
// Locks of fcntl belong to processes, so their rules take several.
type locker struct {
	t        *testing.T
	pid      int
	listener *net.UnixListener
	conn     net.Conn
	answers  *bufio.Reader
}

// python is the interpreter itself, since a version manager's wrapper is slow to start.
var python = sync.OnceValue(func() string {
	path, _ := exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
	return string(path)
})

// newLocker gives it the path of a resource as main, and of the same in .flock as path.
func newLocker(t *testing.T, h *rig.Host, name string) *locker {
	t.Helper()
	rig.NeedProgram(t, "python3")
	socket := filepath.Join(rig.Dir(t), "socket")
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: socket})
	rig.Must(t, err)
	t.Cleanup(func() { listener.Close() })
	rig.Start(t, `exec "$1" -S testdata/locker.py "$2"`, python(), socket)
	return accept(t, listener).do(fmt.Sprintf("path, main = %q, %q", h.Path(".flock/"+name), h.Path(name)))
}

func accept(t *testing.T, listener *net.UnixListener) *locker {
	t.Helper()
	rig.Must(t, listener.SetDeadline(time.Now().Add(rig.Patience)))
	conn, err := listener.Accept()
	rig.Must(t, err)
	t.Cleanup(func() { conn.Close() })
	l := &locker{t: t, listener: listener, conn: conn, answers: bufio.NewReader(conn)}
	l.pid, err = strconv.Atoi(l.answer())
	rig.Must(t, err)
	return l
}

func (l *locker) fork() *locker {
	l.t.Helper()
	l.do("child()")
	return accept(l.t, l.listener)
}

func (l *locker) send(line string) *locker {
	l.t.Helper()
	_, err := fmt.Fprintln(l.conn, line)
	rig.Must(l.t, err)
	return l
}

func (l *locker) answer() string {
	l.t.Helper()
	rig.Must(l.t, l.conn.SetReadDeadline(time.Now().Add(rig.Patience)))
	line, err := l.answers.ReadString('\n')
	rig.Must(l.t, err)
	return strings.TrimSuffix(line, "\n")
}

func (l *locker) want(line, want string) *locker {
	l.t.Helper()
	if got := l.send(line).answer(); got != want {
		l.t.Fatalf("%s: got %s, want %s", line, got, want)
	}
	return l
}

func (l *locker) do(line string) *locker {
	l.t.Helper()
	return l.want(line, "ok")
}

// block sends a call, and returns once that has been asleep in a request for a while.
func (l *locker) block(line string) *locker {
	l.t.Helper()
	l.send(line)
	seen := 0
	rig.Eventually(l.t, line+" waits", func() bool {
		if seen++; !strings.Contains(rig.Read(fmt.Sprintf("/proc/%d/wchan", l.pid)), "request") {
			seen = 0
		}
		return seen > 10
	})
	return l
}

// granted follows block.
func (l *locker) granted() {
	l.t.Helper()
	if got := l.answer(); got != "ok" {
		l.t.Fatalf("the waiting call: got %s", got)
	}
}

func (l *locker) exit() {
	l.t.Helper()
	l.send("os._exit(0)")
	rig.Eventually(l.t, "the process has exited", func() bool { return !rig.Alive(l.pid) })
}

// outlastPolls gives the daemon time to end a lock that it must not.
func outlastPolls() { time.Sleep(300 * time.Millisecond) }

// scene is two processes on one host and a third on another, each with a lock file open as f.
type scene struct {
	*testing.T
	here, there       *rig.Host
	name              string
	a, local, distant *locker
}

func playScenes(t *testing.T, scenes map[string]func(scene)) {
	t.Parallel()
	hosts := rig.Cluster(t, 2)
	for name, play := range scenes {
		t.Run(name, func(t *testing.T) {
			s := scene{T: t, here: hosts[0], there: hosts[1], name: name}
			s.a, s.local, s.distant = newLocker(t, s.here, name), newLocker(t, s.here, name), newLocker(t, s.there, name)
			for _, l := range []*locker{s.a, s.local, s.distant} {
				l.do("f = rw(path)")
			}
			play(s)
		})
	}
}

// wantLease tries for it on both hosts. This one comes first, since a try there sees a release through.
func (s scene) wantLease(state string) {
	s.Helper()
	for _, l := range []*locker{s.local, s.distant} {
		got := "exclusive"
		if l.send("flock(f, EX|NB)").answer() == "ok" {
			got = "free"
		} else if l.send("flock(f, SH|NB)").answer() == "ok" {
			got = "shared"
		}
		if l.do("flock(f, UN)"); got != state {
			s.Fatalf("the lease is %s, want %s", got, state)
		}
	}
}
