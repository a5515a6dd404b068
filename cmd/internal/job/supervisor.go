package job

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/fs"
	"golang.org/x/sys/unix"
)

const (
	// A signal from the terminal reaches the job, the supervisor and the first process
	// together. The supervisor waits echoLag for its own copy of one that is passed
	// on, and takes any within echoSpan as proof that the job has had it.
	echoLag  = 50 * time.Millisecond
	echoSpan = time.Second

	// Within these limits, looks for new process groups take one part in lookShare of a CPU.
	leastLookPause = 50 * time.Millisecond
	mostLookPause  = time.Second
	lookShare      = 200
)

// supervisor is the command's parent.
type supervisor struct {
	inherited
	peer   *link
	kills  killList
	lister processLister
	grace  time.Duration

	command int // its process ID, until it is reaped
	status  syscall.WaitStatus
	heard   map[os.Signal]time.Time
	ending  bool             // the rest of the job is to go with the command
	kill    <-chan time.Time // set once the job is being stopped
}

func (inh inherited) supervise(signals <-chan os.Signal) error {
	syscall.CloseOnExec(inh.link)
	s := &supervisor{inherited: inh, peer: newLink(inh.link), kills: killList{}, heard: map[os.Signal]time.Time{}}
	order, ok := <-s.peer.received
	if !ok {
		return nil
	}
	s.grace = order.Grace
	exits := make(chan os.Signal, 1)
	signal.Notify(exits, syscall.SIGCHLD)
	if inh.group == 0 {
		if err := s.kills.arm(-os.Getpid(), inh.lease); err != nil {
			return fmt.Errorf("cannot tie the job to its lease: %w", err)
		}
	}
	s.peer.send(message{Kind: starting})
	var err error
	if s.command, err = execute(order.Program, order.Command, withNote(inh.note)); err == nil {
		s.awaitJob(signals, exits)
	}
	s.kills.keepOnly(nil)
	errno, _ := errors.AsType[syscall.Errno](err)
	s.peer.send(message{Kind: ended, Status: s.status, Errno: errno})
	s.awaitRelease(signals)
	return nil
}

// execute also starts a script with no "#!", as execvp would.
func execute(program string, args []string, attr *syscall.ProcAttr) (pid int, err error) {
	if pid, err = syscall.ForkExec(program, args, attr); err == syscall.ENOEXEC {
		return syscall.ForkExec("/bin/sh", slices.Concat([]string{"sh", "--", program}, args[1:]), attr)
	}
	return pid, err
}

// awaitJob returns when the job has no process left.
func (s *supervisor) awaitJob(signals, exits <-chan os.Signal) {
	orders, look, delayed := s.peer.received, time.After(0), make(chan syscall.Signal)
	for {
		select {
		case <-exits:
			running := s.command != 0
			if !reap(s.exited) {
				return
			}
			if s.command == 0 && (s.ending || s.status.Signaled()) {
				s.stop()
			} else if s.command == 0 && running {
				s.peer.send(message{Kind: leftBehind})
			}
		case sig := <-signals:
			if s.heard[sig] = time.Now(); sig == syscall.SIGTERM {
				s.peer.send(message{Kind: terminated})
			}
		case m, alive := <-orders:
			switch {
			case !alive:
				orders = nil
				s.stop()
			case m.Kind == stop:
				s.grace = m.Grace // less whatever has passed since the lease ran out
				s.stop()
			case s.group != 0 && m.Signal != syscall.SIGTERM:
				s.ending = s.ending || ends(m.Signal)
				time.AfterFunc(echoLag, func() { delayed <- m.Signal })
			default:
				s.pass(m.Signal)
			}
		case sig := <-delayed:
			if time.Since(s.heard[sig]) > echoSpan || s.command == 0 && ends(sig) {
				s.pass(sig)
			}
		case <-s.kill:
			signalAll(descendants(processes()), syscall.SIGKILL)
			s.kill = time.After(stopPoll)
		case <-look:
			look = s.updateKills()
		}
	}
}

func (s *supervisor) exited(pid int, status syscall.WaitStatus) {
	if pid == s.command {
		s.command, s.status = 0, status
	}
}

// pass gives a signal to the command, or else to the orphans that it left.
func (s *supervisor) pass(sig syscall.Signal) {
	s.ending = s.ending || ends(sig)
	switch {
	case s.command != 0:
		_ = unix.Kill(s.command, sig) // it may have become another user's
	case ends(sig):
		s.stop()
	default:
		signalAll(slices.DeleteFunc(processes(), func(c process) bool { return c.parent != os.Getpid() }), sig)
	}
}

// stop does as the daemon does: SIGTERM, and SIGKILL after the grace.
func (s *supervisor) stop() {
	if s.kill != nil {
		return
	}
	s.kill = time.After(s.grace)
	// Whoever stops the holders has signalled the job along with us.
	if s.ending || time.Since(s.heard[syscall.SIGTERM]) > echoSpan {
		job := descendants(processes())
		signalAll(job, syscall.SIGTERM)
		signalAll(job, syscall.SIGCONT)
	}
}

// awaitRelease keeps the lease for as long as the first process wants it.
func (s *supervisor) awaitRelease(signals <-chan os.Signal) {
	for {
		select {
		case sig := <-signals:
			if sig == syscall.SIGTERM {
				s.peer.send(message{Kind: terminated})
			}
		case m, alive := <-s.peer.received:
			if m.Kind == record {
				_ = fs.SetExitStatus(s.lease, m.ExitStatus) // without it the run counts as failed
			} else if m.Kind == unlock {
				// Unlike a close, this waits until other hosts can take the lease.
				_ = unix.Flock(s.lease, unix.LOCK_UN)
			}
			if !alive {
				return
			}
		}
	}
}

// updateKills is findTargets, and returns when the next look is due.
func (s *supervisor) updateKills() <-chan time.Time {
	began := cpuTime()
	s.findTargets()
	return time.After(min(max(leastLookPause, lookShare*(cpuTime()-began)), mostLookPause))
}

// findTargets ties each process group of the job to our life. In a group that has
// others in it too, as on a terminal, it ties each process.
func (s *supervisor) findTargets() {
	all := s.lister.list()
	job, outsiders := descendants(all), map[int]int{}
	for _, c := range all {
		outsiders[c.group]++
	}
	for _, c := range job {
		outsiders[c.group]--
	}
	wanted := map[int]bool{}
	if s.group == 0 {
		wanted[-os.Getpid()] = true
	}
	for _, c := range job {
		target := c.pid
		if outsiders[c.group] == 0 && c.group != s.group || wanted[-c.group] {
			target = -c.group
		}
		if _, armed := s.kills[target]; armed {
			wanted[target] = true
		} else if s.kills.arm(target, s.lease) == nil {
			// If it has gone meanwhile, the ID may be a stranger's.
			now, ok := readProcess(c.pid)
			wanted[target] = ok && now.start == c.start && now.group == c.group
		}
	}
	// A group whose members were all missed, between a fork and an exit, is still the job's.
	for target := range s.kills {
		if _, seen := wanted[target]; !seen && target < 0 {
			wanted[target] = unix.Kill(target, 0) == nil
		}
	}
	s.kills.keepOnly(wanted)
}

func cpuTime() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_PROCESS_CPUTIME_ID, &ts) // zero only makes the pauses short
	return time.Duration(ts.Nano())
}
