// Package job runs a command so that none of its processes outlives its lease.
//
//	leasefs run          takes the lease, hands it down, and watches the mount
//	└─ lease-backstop    holds it; kills what is left if the supervisor dies
//	   └─ lease-keeper   the supervisor; holds it until the job's last process has gone
//	      └─ COMMAND     inherits it
//
// Both helpers adopt orphans. So whatever the job does, its processes stay
// descendants of a holder, and that is how the daemon finds them. The first
// process is no holder, so it survives a loss and can report it. Should all three
// be killed at once, the kernel kills the job, as the supervisor has arranged.
package job

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

var (
	// ErrLost is returned when the lease was lost, or leasefs stopped the job to take it away.
	ErrLost = errors.New("lost the lease")
	// ErrCannotStart is returned, along with the cause, for a command that cannot be executed.
	ErrCannotStart = errors.New("cannot run")
)

// Options say what to run, and under which lease.
type Options struct {
	File    string
	Command []string
	Shared  bool
	// Terms are as fs.SetTerms takes them.
	Terms lease.AcquireOptions
	// Wait limits the wait for a holder. It is nil for no limit.
	Wait        *time.Duration
	HoldAtLeast time.Duration
	// OnLost is a line for sh.
	OnLost string
	// Progress, if set, is told what is being waited for.
	Progress func(string)
}

const tokenVariable, noteVariable = "LEASEFS_TOKEN", "LEASEFS_FD"

// Run returns the command's status once all of the job has gone. The process
// must exit soon afterwards: only that ends a call to a mount that is waiting.
func Run(o Options) (syscall.WaitStatus, error) {
	program, err := exec.LookPath(o.Command[0])
	if err != nil && !errors.Is(err, exec.ErrDot) { // the user's PATH decides, as in a shell
		return 0, fmt.Errorf("%w %q: %w", ErrCannotStart, o.Command[0], errors.Unwrap(err))
	}
	if err := checkProc(); err != nil {
		return 0, err
	} else if os.Getpid() == 1 {
		return runAsChild()
	}
	leave := fs.TakeForOthers()
	f, err := acquire(o)
	if err != nil {
		return 0, err
	}
	r := &run{Options: o, lockedFile: f, signals: make(chan os.Signal, 16)}
	catch(r.signals, passedOn...)
	defer signal.Stop(r.signals)
	if err := r.start(program); err != nil {
		// Not wrapped: the errno is about a helper, and says nothing of the user's rights.
		return 0, fmt.Errorf("starting the job: %v", err)
	}
	leave() // so that OnLost is no part of the job
	return r.wait()
}

// run is a job as its first process sees it.
type run struct {
	Options
	*lockedFile
	signals  chan os.Signal
	link     *link
	backstop int   // its process ID
	started  bool  // the supervisor got as far as the command
	loss     error // why it no longer has its lease
	hookDone <-chan struct{}
}

// environment drops what any outer run has set.
func (r *run) environment() []string {
	env := slices.DeleteFunc(os.Environ(), func(v string) bool {
		return strings.HasPrefix(v, tokenVariable+"=") || strings.HasPrefix(v, noteVariable+"=")
	})
	if r.token != "" {
		env = append(env, tokenVariable+"="+r.token)
	}
	return env
}

// start hands the lease down, and keeps no descriptor of it.
func (r *run) start(program string) (err error) {
	defer unix.Close(r.fd)
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(pair[1])
	r.link = newLink(pair[0])
	inh := inherited{}
	if inh.lease, err = inheritable(r.fd); err != nil {
		return err
	}
	defer unix.Close(inh.lease)
	if inh.link, err = inheritable(pair[1]); err != nil {
		return err
	}
	defer unix.Close(inh.link)
	if inh.note = r.note; r.note >= 0 {
		defer unix.Close(r.note)
		if inh.note, err = inheritable(r.note); err != nil {
			return err
		}
		defer unix.Close(inh.note)
	}
	// A job in our process group has the terminal exactly as we do.
	if tty, err := unix.Open("/dev/tty", unix.O_RDONLY|unix.O_NONBLOCK|unix.O_CLOEXEC, 0); err == nil {
		unix.Close(tty)
		inh.group = unix.Getpgrp()
	}
	if r.backstop, err = inh.start(backstopName, 0, r.environment()); err == nil {
		r.link.send(message{Kind: start, Program: program, Command: r.Command, Grace: r.watch.grace})
	}
	return err
}

func (r *run) wait() (syscall.WaitStatus, error) {
	end, interrupted := r.awaitEnd()
	answered, cause := r.watch.ask(0, answerTime) // which does not wait long for a frozen mount
	r.lose(cause)
	if end.Kind == ended {
		if answered && r.loss == nil {
			r.link.send(message{Kind: record, ExitStatus: end.exitStatus()})
		}
		if r.loss == nil && !interrupted && end.Errno == 0 {
			answered = r.linger() && answered
		}
		if answered && r.loss == nil {
			r.link.send(message{Kind: unlock})
		}
	}
	r.link.close()
	await(r.backstop)
	switch {
	case r.loss != nil:
		<-r.hookDone
		return 0, fmt.Errorf("%w on %q: %v", ErrLost, r.File, r.loss)
	case !r.started:
		return 0, errors.New("starting the job: a helper process failed, and the command was not run")
	case end.Errno != 0:
		return 0, fmt.Errorf("%w %q: %w", ErrCannotStart, r.Command[0], end.Errno)
	}
	return end.Status, nil
}

// awaitEnd returns the supervisor's last word, and whether a signal told the job to end.
func (r *run) awaitEnd() (end message, interrupted bool) {
	for {
		select {
		case sig := <-r.signals:
			interrupted = interrupted || ends(sig)
			r.link.send(message{Kind: pass, Signal: sig.(syscall.Signal)})
		case cause := <-r.watch.lost:
			r.lose(cause)
			r.link.send(message{Kind: stop, Grace: time.Until(r.watch.killTime())})
		case m, alive := <-r.link.received:
			switch {
			case !alive:
				return message{Status: syscall.WaitStatus(syscall.SIGKILL)}, true
			case m.Kind == starting:
				r.started = true
			case m.Kind == ended:
				return m, interrupted
			case m.Kind == terminated:
				r.lose(nil)
				r.watch.hurry()
			case m.Kind == leftBehind && r.Progress != nil && r.loss == nil:
				r.Progress("the command has ended; keeping the lease until the processes that it left have too")
			}
		}
	}
}

// linger sits out HoldAtLeast, and reports whether the lease is still good. The
// job is done, so nothing changes its status now.
func (r *run) linger() bool {
	left := r.HoldAtLeast - time.Since(r.granted)
	if left > 0 && r.Progress != nil {
		r.Progress(fmt.Sprintf("keeping the lease for another %v", left.Round(100*time.Millisecond)))
	}
	for over := time.After(left); ; {
		select {
		case <-over:
			return true
		case sig := <-r.signals:
			if sig != syscall.SIGUSR1 && sig != syscall.SIGUSR2 {
				return true
			}
		case <-r.watch.lost:
			return false
		case <-r.link.received:
			return false
		}
	}
}

// lose takes what the watch has found, if anything. It notes the first loss, and
// starts OnLost.
func (r *run) lose(found error) {
	// Whoever stops the holders knows best, and leaves word on them first.
	cause := fs.StopCause(r.backstop)
	switch {
	case r.loss != nil, cause == "" && found == nil:
		return
	case cause == "" && errors.Is(found, errNoAnswer):
		cause = "crash"
	case cause == "":
		cause = "storage"
	}
	if r.loss = errors.New(details[cause]); cause == "storage" && found != nil {
		r.loss = found
	}
	r.hookDone = startHook(r.OnLost, []string{r.File, cause}, r.environment(), r.watch.killTime())
}

// details explain the causes that [fs.StopCause] names.
var details = map[string]string{
	"crash":   "the mount's daemon has died or is frozen",
	"storage": "the lockspace has failed",
	"request": "leasefs request has asked for it",
	"unmount": "leasefs is being unmounted",
}
