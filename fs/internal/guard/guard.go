// Package guard stops a lockspace's holders even when the daemon cannot.
//
// The guard is a second process of the same executable. It knows the holds and
// the lease's deadline from a Board, and never touches the mount or the storage.
// It acts when the daemon dies, or lets the deadline pass.
package guard

import (
	"context"
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs/internal/shared"
	"github.com/leasefs/leasefs/fs/internal/watchdog"
	"golang.org/x/sys/unix"
)

const (
	// name does not contain "leasefs", so "pkill -9 leasefs" leaves the guard to do its job.
	name = "lease-guard"

	boardFD    = 3
	linkFD     = 4
	watchdogFD = 5 // and the next two

	boardVariable    = "LEASEFS_GUARD_BOARD"
	watchdogVariable = "LEASEFS_GUARD_WATCHDOG"

	// tick is how often the guard looks at the board, and headStart how long a
	// daemon that is only busy gets to act first.
	tick      = 100 * time.Millisecond
	headStart = 200 * time.Millisecond

	// daemonSilence is how long a daemon that has not posted counts as frozen.
	daemonSilence = time.Second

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
	b, err := mapBoard(os.NewFile(boardFD, "board"), os.Getenv(boardVariable))
	if err != nil {
		return err
	}
	if os.Getenv(watchdogVariable) == "" {
		return b.guard(func() {})
	}
	dog, err := watchdog.Inherit(os.NewFile(watchdogFD, "watchdog"), os.NewFile(watchdogFD+1, "deadlines"))
	if err != nil {
		return err
	}
	stopFeeding := dog.KeepFed(func(error) {}) // the daemon reports trouble; we have no log
	lockspace := b.lockspace
	err = b.guard(func() { dog.Clear(lockspace) })
	// The guards of other lockspaces may not have finished.
	for !dog.Idle() {
		time.Sleep(tick)
	}
	stopFeeding()
	return errors.Join(err, dog.Disarm())
}

// guard returns when the daemon and its holders are all gone.
func (b *Board) guard(holdersGone func()) error {
	// A daemon that has died already still needs its holders stopped.
	_, _ = unix.Write(linkFD, []byte{1})
	for !daemonGone(tick) && !b.Stopping() && shared.Now() < time.Duration(b.failAt.Load())+headStart {
	}
	tended := func() bool { return !daemonGone(0) && shared.Now()-time.Duration(b.heardAt.Load()) < daemonSilence }
	err := b.StopHolders(context.Background(), Stop{Terminate: b.Begin(), Tended: tended})
	// A daemon that runs knows better whether holders are left. One that is frozen
	// may go on, and must not take our exit for a crash.
	for gone := false; !gone; gone = daemonGone(tick) {
		if !tended() {
			holdersGone()
		}
	}
	holdersGone()
	return errors.Join(err, b.Close())
}

// daemonGone waits up to the timeout for the daemon's end of the link to close.
func daemonGone(timeout time.Duration) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: linkFD, Events: unix.POLLIN}}, int(timeout.Milliseconds()))
	return err == nil && n > 0
}

// Process is a running guard.
type Process struct {
	cmd  *exec.Cmd
	link *os.File
	done chan struct{}
}

// Start starts a guard for the board, and returns once it is watching. The
// watchdog may be nil.
func Start(b *Board, dog *watchdog.Watchdog) (*Process, error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(pair[1]), "guard link")
	p := &Process{link: os.NewFile(uintptr(pair[0]), "guard link"), done: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Dir: "/",
		Env:        append(os.Environ(), boardVariable+"="+b.path),
		ExtraFiles: []*os.File{b.memory.File, theirs},
		// Its own session keeps it from signals to the daemon's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if dog != nil {
		p.cmd.Env, p.cmd.ExtraFiles = append(p.cmd.Env, watchdogVariable+"=1"), append(p.cmd.ExtraFiles, dog.Files()...)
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
