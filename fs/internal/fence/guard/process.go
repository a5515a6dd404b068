package guard

import (
	"errors"
	"fmt"
	"io"
	"os"
	"os/exec"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"golang.org/x/sys/unix"
)

const startTimeout = 10 * time.Second

// Process is a running guard.
type Process struct {
	cmd          *exec.Cmd
	link, births *os.File
	done         chan struct{}
}

// Start starts a guard for the table, and returns once it is watching. The
// watchdog may be nil.
func Start(t *Table, dog *watchdog.Watchdog, lockspace string, log Log) (*Process, error) {
	p := &Process{done: make(chan struct{})}
	if err := p.launch(t, dog, lockspace, log); err != nil {
		p.hangUp()
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	go p.reap()
	if err := p.greet(); err != nil {
		p.Dismiss()
		return nil, fmt.Errorf("the guard did not start: %w", err)
	}
	return p, nil
}

func (p *Process) launch(t *Table, dog *watchdog.Watchdog, lockspace string, log Log) (err error) {
	var link, peer *os.File
	if p.link, link, err = socketPair("guard link"); err != nil {
		return err
	}
	defer link.Close()
	if p.births, peer, err = socketPair("births"); err != nil {
		return err
	}
	defer peer.Close()
	saved, err := saveBirths()
	if err != nil {
		return err
	}
	defer saved.Close()
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Dir: "/",
		Env:        append(os.Environ(), tableVariable+"="+t.path, lockspaceVariable+"="+lockspace, logVariable+"="+log.Setting),
		ExtraFiles: []*os.File{t.memory.File, link, t.blocks.File(), peer, saved},
		// Its own session keeps it from signals to the daemon's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if log.Stderr != nil {
		p.cmd.Stderr = log.Stderr
	}
	if dog != nil {
		p.cmd.Env, p.cmd.ExtraFiles = append(p.cmd.Env, watchdogVariable+"=1"), append(p.cmd.ExtraFiles, dog.Files()...)
	}
	return p.cmd.Start()
}

func socketPair(name string) (ours, theirs *os.File, err error) {
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, nil, err
	}
	return os.NewFile(uintptr(pair[0]), name), os.NewFile(uintptr(pair[1]), name), nil
}

// saveBirths gives a guard its past even if we die before it is running. Holders may be older than it.
func saveBirths() (*os.File, error) {
	fd, err := unix.MemfdCreate("births", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, os.NewSyscallError("memfd_create", err)
	}
	file := os.NewFile(uintptr(fd), "saved births")
	if err := births.Save(io.NewOffsetWriter(file, 0)); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// greet waits for the guard, and tells it of the forks while it started.
func (p *Process) greet() error {
	deadline := time.Now().Add(startTimeout)
	if err := errors.Join(p.link.SetReadDeadline(deadline), p.births.SetWriteDeadline(deadline)); err != nil {
		return err
	}
	peer := births.Share(p.births)
	if _, err := p.link.Read(make([]byte, 1)); err != nil {
		return err
	}
	return errors.Join(peer.Tell(), p.births.SetWriteDeadline(time.Time{}))
}

func (p *Process) reap() {
	defer close(p.done)
	// One that has been stopped guards nothing, so it makes way for another.
	for unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil) == unix.EINTR {
	}
	_ = p.cmd.Process.Kill() // it may have exited
	_ = p.cmd.Wait()         // any exit is one too many
}

// Done is closed when the guard has exited, which a SIGSTOP also leads to.
func (p *Process) Done() <-chan struct{} { return p.done }

// Dismiss ends the guard without its stopping anyone.
func (p *Process) Dismiss() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.done
	p.hangUp()
}

func (p *Process) hangUp() {
	p.link.Close()
	p.births.Close()
}
