package rig

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"
)

// Job is a bash script in a session of its own.
type Job struct {
	PID int

	t      testing.TB
	cmd    *exec.Cmd
	dir    string
	script string
	exited chan struct{}
}

// Result is how a job ended. A signal shows as a shell would show it.
type Result struct {
	Stdout, Stderr string
	Status         int
}

// Start starts a script with the given $1, $2 and so on.
func Start(t testing.TB, script string, args ...string) *Job {
	t.Helper()
	j := &Job{t: t, dir: Dir(t), script: script, exited: make(chan struct{})}
	j.cmd = exec.Command("bash", append([]string{"-c", script, "job"}, args...)...)
	// The signal cleans up after a test that is itself killed.
	j.cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true, Pdeathsig: syscall.SIGTERM}
	// Files rather than pipes, which a child that lives on would keep open.
	stdout, err := os.Create(filepath.Join(j.dir, "stdout"))
	Must(t, err)
	defer stdout.Close()
	stderr, err := os.Create(filepath.Join(j.dir, "stderr"))
	Must(t, err)
	defer stderr.Close()
	j.cmd.Stdout, j.cmd.Stderr = stdout, stderr
	Must(t, j.cmd.Start())
	j.PID = j.cmd.Process.Pid
	go func() {
		// It is reaped only in the clean-up, so until then its ID is nobody else's.
		defer close(j.exited)
		for unix.Waitid(unix.P_PID, j.PID, new(unix.Siginfo), unix.WEXITED|unix.WNOWAIT, nil) == unix.EINTR {
		}
	}()
	t.Cleanup(func() {
		j.SignalGroup(syscall.SIGKILL)
		<-j.exited
		_ = j.cmd.Wait() // its status was for the test to judge
	})
	return j
}

// Signal signals the script's first process.
func (j *Job) Signal(sig syscall.Signal) { _ = syscall.Kill(j.PID, sig) }

// SignalGroup signals all its processes, as a terminal would.
func (j *Job) SignalGroup(sig syscall.Signal) { _ = syscall.Kill(-j.PID, sig) }

// Running reports whether the first process has yet to exit.
func (j *Job) Running() bool { return Alive(j.PID) }

// Stdout returns what the job has printed so far.
func (j *Job) Stdout() string { return Read(filepath.Join(j.dir, "stdout")) }

// Stderr returns what it has complained of so far.
func (j *Job) Stderr() string { return Read(filepath.Join(j.dir, "stderr")) }

// await is Eventually for what the job must bring about before it ends.
func (j *Job) await(what string, holds func() bool) {
	j.t.Helper()
	Eventually(j.t, what, func() bool {
		running, held := j.Running(), holds()
		if !held && !running {
			j.t.Fatalf("%s\nended before %s: %+v", j.script, what, j.Wait())
		}
		return held
	})
}

// AwaitOutput waits for the job to print something.
func (j *Job) AwaitOutput(text string) *Job {
	j.t.Helper()
	j.await("the job prints "+text, func() bool { return strings.Contains(j.Stdout(), text) })
	return j
}

// AwaitBlocked waits until the first process is asleep in a FUSE request.
func (j *Job) AwaitBlocked() *Job {
	j.t.Helper()
	// Several looks in a row, since look-ups sleep there too.
	seen := 0
	Eventually(j.t, "the job waits for a lease", func() bool {
		if seen++; !strings.Contains(Read(procPath(j.PID, "wchan")), "request") {
			seen = 0
		}
		return seen > 10
	})
	return j
}

// Wait waits for the first process to exit.
func (j *Job) Wait() Result {
	j.t.Helper()
	return j.WaitUpTo(Patience)
}

// WaitUpTo is Wait for a job that is meant to take long.
func (j *Job) WaitUpTo(limit time.Duration) Result {
	j.t.Helper()
	select {
	case <-j.exited:
	case <-time.After(limit):
		j.t.Fatalf("%s\nis still running; it has printed:\n%s%s", j.script, j.Stdout(), j.Stderr())
	}
	fields := statFields(j.PID)
	status := syscall.WaitStatus(atoi(fields[len(fields)-1]))
	r := Result{j.Stdout(), j.Stderr(), status.ExitStatus()}
	if status.Signaled() {
		r.Status = 128 + int(status.Signal())
	}
	return r
}

// Want waits for the job, and fails unless it has that status and printed the words.
func (j *Job) Want(status int, words ...string) Result {
	j.t.Helper()
	r := j.Wait()
	ok := r.Status == status
	for _, word := range words {
		ok = ok && strings.Contains(r.Stdout+r.Stderr, word)
	}
	if !ok {
		j.t.Errorf("%s %q\nwant status %d and %q, got %d:\n%s%s", j.script, j.cmd.Args[4:], status, words, r.Status, r.Stdout, r.Stderr)
	}
	return r
}

// Leasefs starts the command under test.
func Leasefs(t testing.TB, args ...string) *Job {
	t.Helper()
	return Start(t, `exec "$LEASEFS" "$@"`, args...)
}

func procPath(pid int, name string) string { return fmt.Sprintf("/proc/%d/%s", pid, name) }

func atoi(text string) int {
	n, _ := strconv.Atoi(strings.TrimSpace(text))
	return n
}

// statFields returns the fields after the command: state, parent and so on.
func statFields(pid int) []string {
	stat := Read(procPath(pid, "stat"))
	return strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
}

// Alive reports whether a process exists and has not exited.
func Alive(pid int) bool {
	fields := statFields(pid)
	return len(fields) > 0 && fields[0] != "Z"
}

// Children returns the living children of a process.
func Children(parent int) []int {
	var children []int
	entries, _ := os.ReadDir("/proc")
	for _, entry := range entries {
		pid := atoi(entry.Name())
		if fields := statFields(pid); len(fields) > 1 && atoi(fields[1]) == parent && fields[0] != "Z" {
			children = append(children, pid)
		}
	}
	return children
}
