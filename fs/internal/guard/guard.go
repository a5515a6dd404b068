// Package guard stops a lockspace's holders even when the daemon cannot.
//
// The guard is a second process of the same executable. It knows the holds and
// the lease's deadline from a Board, and never touches the mount or the storage.
// It acts when the daemon dies, or lets the deadline pass.
package guard

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// name does not contain "leasefs", so "pkill -9 leasefs" leaves the guard to do its job.
	name = "lease-guard"

	boardFD = 3
	linkFD  = 4

	// tick is how often the guard looks at the board, and headStart how long a
	// daemon that is only busy gets to act first.
	tick      = 100 * time.Millisecond
	headStart = 200 * time.Millisecond

	startTimeout = 10 * time.Second
)

// Any program that can mount can be its own guard, with no help from its main.
func init() {
	if len(os.Args) == 1 && os.Args[0] == name {
		if err := run(); err != nil {
			fmt.Fprintln(os.Stderr, name+":", err)
			os.Exit(1)
		}
		os.Exit(0)
	}
}

func run() error {
	signal.Ignore(unix.SIGTERM, unix.SIGINT, unix.SIGHUP, unix.SIGQUIT, unix.SIGPIPE)
	_ = os.WriteFile("/proc/self/comm", []byte(name), 0) // only for ps
	Protect()
	b, err := mapBoard(os.NewFile(boardFD, "board"))
	if err != nil {
		return err
	}
	// A daemon that has died already still needs its holders stopped.
	_, _ = unix.Write(linkFD, []byte{1})
	for !daemonGone(tick) && !b.Stopping() && Now() < time.Duration(b.failAt.Load())+headStart {
	}
	first := b.KillBy(Now() + b.grace)
	b.StopHolders(Stop{Terminate: first, Settled: func() bool {
		return len(b.posted()) == 0 || Now() > time.Duration(b.killAt.Load())
	}})
	// A frozen daemon may go on, and must not take our exit for a crash.
	for !daemonGone(time.Hour) {
	}
	return nil
}

// daemonGone waits up to the timeout for the daemon's end of the link to close.
func daemonGone(timeout time.Duration) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: linkFD, Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	return err == nil && n > 0
}

// Protect keeps this process from the OOM killer, where that is allowed.
func Protect() { _ = os.WriteFile("/proc/self/oom_score_adj", []byte("-1000"), 0) }

// Process is a running guard.
type Process struct {
	cmd  *exec.Cmd
	link *os.File
	done chan struct{}
}

// Start starts a guard for the board, and returns once it is watching.
func Start(b *Board) (*Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "guard link")
	p := &Process{link: os.NewFile(uintptr(pair[0]), "guard link"), done: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Dir: "/",
		ExtraFiles: []*os.File{b.file, theirs},
		// Its own session keeps it from signals to the daemon's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	err = p.cmd.Start()
	theirs.Close()
	if err != nil {
		p.link.Close()
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	go func() {
		defer close(p.done)
		_ = p.cmd.Wait() // any exit is one too many
	}()
	deadlineErr := p.link.SetReadDeadline(time.Now().Add(startTimeout))
	if _, err := p.link.Read(make([]byte, 1)); err != nil {
		p.Dismiss()
		return nil, fmt.Errorf("the guard did not start: %w", errors.Join(err, deadlineErr))
	}
	return p, nil
}

// Done is closed when the guard has exited.
func (p *Process) Done() <-chan struct{} { return p.done }

// Dismiss ends the guard without its stopping anyone.
func (p *Process) Dismiss() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.done
	p.link.Close()
}
