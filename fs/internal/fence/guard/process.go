package guard

import (
	"errors"
	"fmt"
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
	cmd  *exec.Cmd
	link *os.File
	done chan struct{}
}

// Start starts a guard for the table, and returns once it is watching. The
// watchdog may be nil.
func Start(t *Table, dog *watchdog.Watchdog, lockspace string, log Log) (*Process, error) {
	theirBirths, ourBirths, err := os.Pipe()
	if err != nil {
		return nil, err
	}
	defer ourBirths.Close()
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC|unix.SOCK_NONBLOCK, 0)
	if err != nil {
		return nil, errors.Join(err, theirBirths.Close())
	}
	theirs := os.NewFile(uintptr(pair[1]), "guard link")
	p := &Process{link: os.NewFile(uintptr(pair[0]), "guard link"), done: make(chan struct{})}
	p.cmd = &exec.Cmd{
		Path: "/proc/self/exe", Args: []string{name}, Dir: "/",
		Env:        append(os.Environ(), tableVariable+"="+t.path, lockspaceVariable+"="+lockspace, logVariable+"="+log.Setting),
		ExtraFiles: []*os.File{t.memory.File, theirs, t.blocks.File(), theirBirths},
		// Its own session keeps it from signals to the daemon's group.
		SysProcAttr: &syscall.SysProcAttr{Setsid: true},
	}
	if log.Stderr != nil {
		p.cmd.Stderr = log.Stderr
	}
	if dog != nil {
		p.cmd.Env, p.cmd.ExtraFiles = append(p.cmd.Env, watchdogVariable+"=1"), append(p.cmd.ExtraFiles, dog.Files()...)
	}
	err = p.cmd.Start()
	theirs.Close()
	theirBirths.Close()
	if err != nil {
		p.link.Close()
		return nil, fmt.Errorf("starting the guard: %w", err)
	}
	go func() {
		defer close(p.done)
		// One that has been stopped guards nothing, so it makes way for another.
		for unix.Waitid(unix.P_PID, p.cmd.Process.Pid, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil) == unix.EINTR {
		}
		_ = p.cmd.Process.Kill() // it may have exited
		_ = p.cmd.Wait()         // any exit is one too many
	}()
	deadlineErr := p.link.SetReadDeadline(time.Now().Add(startTimeout))
	if _, err := p.link.Read(make([]byte, 1)); err != nil {
		p.Dismiss()
		return nil, fmt.Errorf("the guard did not start: %w", errors.Join(err, deadlineErr))
	}
	// Its own record has begun by now, so the two leave no gap. It tells of a failure itself.
	_ = ourBirths.SetWriteDeadline(time.Now().Add(startTimeout))
	_ = births.Save(ourBirths)
	return p, nil
}

// Done is closed when the guard has exited, which a SIGSTOP also leads to.
func (p *Process) Done() <-chan struct{} { return p.done }

// Dismiss ends the guard without its stopping anyone.
func (p *Process) Dismiss() {
	_ = p.cmd.Process.Kill() // it may have exited
	<-p.done
	p.link.Close()
}
