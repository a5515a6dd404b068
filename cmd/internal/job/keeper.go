package job

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// A signal from the terminal reaches the job, the keeper and the first process
	// together. The keeper waits echoLag for its own copy of one that is passed
	// on, and takes any within echoSpan as proof that the job has had it.
	echoLag  = 50 * time.Millisecond
	echoSpan = time.Second
)

// keeper is the command's parent.
type keeper struct {
	keeping
	peer   *link
	wires  tripwires
	census census
	grace  time.Duration

	command int // its process ID, until it is reaped
	status  syscall.WaitStatus
	heard   map[os.Signal]time.Time
	ending  bool             // the rest of the job is to go with the command
	kill    <-chan time.Time // set once the job is being stopped
}

func (k keeping) keep(signals <-chan os.Signal) error {
	syscall.CloseOnExec(k.link)
	p := &keeper{keeping: k, peer: newLink(k.link), wires: tripwires{}, heard: map[os.Signal]time.Time{}}
	order, ok := <-p.peer.received
	if !ok {
		return nil
	}
	p.grace = order.Grace
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if k.group == 0 {
		if err := p.wires.arm(-os.Getpid(), k.lease); err != nil {
			return fmt.Errorf("cannot tie the job to its lease: %w", err)
		}
	}
	p.peer.send(message{Kind: starting})
	var err error
	if p.command, err = execute(order.Program, order.Command); err == nil {
		p.tend(signals, exits)
	}
	p.wires.keepOnly(nil)
	errno, _ := errors.AsType[syscall.Errno](err)
	p.peer.send(message{Kind: ended, Status: p.status, Errno: errno})
	p.awaitRelease(signals)
	return nil
}

// execute also starts a script with no "#!", as execvp would.
func execute(program string, args []string) (pid int, err error) {
	attr := &syscall.ProcAttr{Env: os.Environ(), Files: []uintptr{0, 1, 2}}
	if pid, err = syscall.ForkExec(program, args, attr); err == syscall.ENOEXEC {
		return syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", "--", program}, args[1:]), attr)
	}
	return pid, err
}

// tend returns when the job has no process left.
func (p *keeper) tend(signals, exits <-chan os.Signal) {
	orders, rewire, delayed := p.peer.received, time.After(0), make(chan syscall.Signal)
	for {
		select {
		case <-exits:
			running := p.command != 0
			if !reap(p.exited) {
				return
			}
			if p.command == 0 && (p.ending || p.status.Signaled()) {
				p.stop()
			} else if p.command == 0 && running {
				p.peer.send(message{Kind: leftBehind})
			}
		case sig := <-signals:
			if p.heard[sig] = time.Now(); sig == syscall.SIGTERM {
				p.peer.send(message{Kind: terminated})
			}
		case m, alive := <-orders:
			switch {
			case !alive:
				orders = nil
				p.stop()
			case m.Kind == stop:
				p.grace = m.Grace // less whatever has passed since the lease ran out
				p.stop()
			case p.group != 0 && m.Signal != syscall.SIGTERM:
				p.ending = p.ending || ends(m.Signal)
				time.AfterFunc(echoLag, func() { delayed <- m.Signal })
			default:
				p.pass(m.Signal)
			}
		case sig := <-delayed:
			if time.Since(p.heard[sig]) > echoSpan || p.command == 0 && ends(sig) {
				p.pass(sig)
			}
		case <-p.kill:
			signalAll(family(processes()), syscall.SIGKILL)
			p.kill = time.After(stopPoll)
		case <-rewire:
			rewire = p.rewireOnce()
		}
	}
}

func (p *keeper) exited(pid int, status syscall.WaitStatus) {
	if pid == p.command {
		p.command, p.status = 0, status
	}
}

// pass gives a signal to the command, or else to the orphans that it left.
func (p *keeper) pass(sig syscall.Signal) {
	p.ending = p.ending || ends(sig)
	switch {
	case p.command != 0:
		_ = unix.Kill(p.command, sig) // it may have become another user's
	case ends(sig):
		p.stop()
	default:
		signalAll(slices.DeleteFunc(processes(), func(c process) bool { return c.parent != os.Getpid() }), sig)
	}
}

// stop does as the daemon does: SIGTERM, and SIGKILL after the grace.
func (p *keeper) stop() {
	if p.kill != nil {
		return
	}
	p.kill = time.After(p.grace)
	// Whoever stops the holders has signalled the job along with us.
	if p.ending || time.Since(p.heard[syscall.SIGTERM]) > echoSpan {
		job := family(processes())
		signalAll(job, syscall.SIGTERM)
		signalAll(job, syscall.SIGCONT)
	}
}

// awaitRelease keeps the lease for as long as the first process wants it.
func (p *keeper) awaitRelease(signals <-chan os.Signal) {
	for {
		select {
		case sig := <-signals:
			if sig == syscall.SIGTERM {
				p.peer.send(message{Kind: terminated})
			}
		case m, alive := <-p.peer.received:
			if m.Kind == unlock {
				// Unlike a close, this waits until other hosts can take the lease.
				_ = unix.Flock(p.lease, unix.LOCK_UN)
			}
			if !alive {
				return
			}
		}
	}
}
