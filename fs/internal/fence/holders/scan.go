package holders

import (
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

const (
	// SureScans is how many scans in a row must find nobody: one can miss a fork
	// whose PID has wrapped around.
	SureScans = 2

	// hastyScan bounds a scan on a machine that forks faster than we read: the
	// signals that follow it must not wait.
	hastyScan = 100 * time.Millisecond
	// patientScan is for when there is nobody to signal.
	patientScan = 2 * time.Second

	// slowLook is how long a look at one process may hold up those at the others.
	// After stuckLook the scan goes on without it.
	slowLook  = 10 * time.Millisecond
	stuckLook = 200 * time.Millisecond
)

// scanner looks at every process. Most of /proc waits for one that is in exec, which
// in turn can wait for a file system that hangs, so no look is waited for long.
type scanner struct {
	looking sync.Map // has the PIDs whose looks have not returned
}

// scan returns the processes whose looks are stuck, and whether it is sure to have
// missed no other. One that exits before its look has ended may have left a child
// that the listing lacks. So it lists again, for up to the given time, until none has.
// A machine that never stops forking gets there only if skip spares it most looks.
func (s *scanner) scan(patience time.Duration, look, skip func(pid int) bool) (stuck []int, sure bool) {
	listed := map[int]bool{}
	for until := (time.Time{}); until.IsZero() || time.Now().Before(until); {
		pids, err := proc.List()
		if err != nil {
			break
		}
		pids = slices.DeleteFunc(pids, func(pid int) bool {
			_, looking := s.looking.Load(pid)
			if looking && !slices.Contains(stuck, pid) {
				stuck = append(stuck, pid)
			}
			known := listed[pid]
			listed[pid] = true
			return known || looking || skip != nil && skip(pid)
		})
		outcome := s.lookAtAll(pids, look)
		if outcome != missed {
			return stuck, outcome == seen
		} else if until.IsZero() {
			until = time.Now().Add(patience)
		}
	}
	return stuck, false
}

type outcome int

const (
	seen outcome = iota
	missed
	failed
)

// lookAtAll goes through them in order, and returns the worst outcome.
func (s *scanner) lookAtAll(pids []int, look func(pid int) bool) (worst outcome) {
	due, outcomes := make(chan int, len(pids)), make(chan outcome, len(pids))
	for _, pid := range pids {
		due <- pid
	}
	close(due)
	work := func() {
		for pid := range due {
			outcomes <- s.lookAt(pid, look)
		}
	}
	go work()
	tick := time.NewTicker(slowLook)
	defer tick.Stop()
	// Ticks are counted, so that time in which we did not run is not held against a look.
	for left, idle := len(pids), time.Duration(0); left > 0; {
		select {
		case o := <-outcomes:
			worst, left, idle = max(worst, o), left-1, 0
		case <-tick.C:
			if idle += slowLook; idle > slowLook && len(due) > 0 {
				go work()
				idle = 0
			} else if idle > stuckLook {
				return max(worst, missed) // the next listing shows which are stuck
			}
		}
	}
	return worst
}

func (s *scanner) lookAt(pid int, look func(pid int) bool) outcome {
	pidfd, err := openProcess(pid)
	if err == unix.ESRCH {
		return missed
	} else if err != nil {
		return failed // out of descriptors, which proves nothing
	}
	defer unix.Close(pidfd)
	s.looking.Store(pid, true)
	defer s.looking.Delete(pid)
	if ok := look(pid); exited(pidfd) {
		return missed
	} else if !ok {
		return failed
	}
	return seen
}

// openProcess returns a pidfd, or ESRCH if the process has exited.
func openProcess(pid int) (int, error) {
	pidfd, err := unix.PidfdOpen(pid, 0)
	if err == nil && exited(pidfd) {
		unix.Close(pidfd)
		return -1, unix.ESRCH
	} else if err == unix.EINVAL || err == unix.ENOENT {
		err = unix.ESRCH
	}
	return pidfd, err
}

func exited(pidfd int) bool {
	n, err := unix.Poll([]unix.PollFd{{Fd: int32(pidfd), Events: unix.POLLIN}}, 0)
	return err == nil && n > 0
}
