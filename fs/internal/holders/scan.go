package holders

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// sighting is one process as a scan saw it.
type sighting struct {
	proc.Process
	files []proc.File
	brand brand
}

const (
	// pidSlack covers forks that had their PID before the scan, but were not in /proc yet.
	pidSlack = 32
	// chaseTime bounds a scan on a machine that forks faster than we read: the
	// signals that follow it must not wait.
	chaseTime = 100 * time.Millisecond
	// lastChaseTime is for when there is nobody to signal, and only a release waits.
	lastChaseTime = 2 * time.Second
)

// scan shows visit every process, and reports whether it is sure to have. A
// chain of processes that each fork and exit is never in a listing, so it then
// chases the PIDs given out meanwhile, until there are no new ones.
func scan(visit func(sighting), limit func() time.Duration) bool {
	see := func(pid int) {
		if p, err := proc.Read(pid); err == nil {
			visit(sighting{p, proc.Files(pid), brandOf(pid)})
		}
	}
	last := proc.LastPID()
	pids, err := proc.List()
	slices.Sort(pids)
	for _, pid := range pids {
		see(pid)
	}
	for from, began := max(1, last-pidSlack), time.Now(); err == nil; {
		now := proc.LastPID()
		if now < last {
			return false // wrapped around
		}
		if from > now {
			return true
		}
		// Newest first: that is the one most likely to be still there.
		for pid := now; pid >= from; pid-- {
			if time.Since(began) > limit() {
				return false
			}
			if _, listed := slices.BinarySearch(pids, pid); !listed {
				see(pid)
			}
		}
		from, last = now+1, now
	}
	return false
}
