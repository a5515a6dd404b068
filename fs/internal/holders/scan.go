package holders

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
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
)

// scan shows visit every process, and reports whether it is sure to have. One that
// exits before its visit has ended may have left a child that the listing lacks. So
// it lists again, for up to the given time, until none has.
func scan(patience time.Duration, visit func(proc.Process)) bool {
	seen := map[int]bool{}
	for until := (time.Time{}); until.IsZero() || time.Now().Before(until); {
		pids, err := proc.List()
		if err != nil {
			return false
		}
		missed := false
		for _, pid := range pids {
			if seen[pid] {
				continue
			}
			seen[pid] = true
			p, err := proc.Read(pid)
			if err == nil {
				visit(p)
				p, err = proc.Read(pid)
			}
			if err != nil && !proc.Exited(err) {
				return false
			}
			missed = missed || err != nil || p.Zombie
		}
		if !missed {
			return true
		} else if until.IsZero() {
			until = time.Now().Add(patience)
		}
	}
	return false
}
