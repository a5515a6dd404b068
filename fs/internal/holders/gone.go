package holders

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// sweepTime bounds a sweep on a machine that forks faster than it runs.
const sweepTime = 2 * time.Second

// Gone reports whether everyone recorded has exited, and has left nobody with a
// brand. Once the descriptor is closed, that is all that a Scan could find. This
// takes one call for each process and delays no signal, so it also gets to the
// end of the new PIDs on a machine that is too busy for a Scan to.
func (t *Tracker) Gone() bool {
	if t.prune() > 0 {
		return false
	}
	clear(t.shares)
	last := proc.LastPID()
	pids, err := proc.List()
	for from, began := max(1, last-pidSlack), time.Now(); err == nil && time.Since(began) < sweepTime; {
		if slices.ContainsFunc(pids, t.isBranded) {
			return false
		}
		now := proc.LastPID()
		if now < last || from > now {
			return now >= last // or else the PIDs have wrapped around
		}
		for pids = pids[:0]; from <= now; from++ {
			pids = append(pids, from)
		}
		last = now
	}
	return false
}

func (t *Tracker) isBranded(pid int) bool {
	if !t.follows(brandOf(pid)) {
		return false
	}
	p, err := proc.Read(pid)
	if err != nil {
		return unix.Kill(pid, 0) != unix.ESRCH
	}
	pidfd, err := openProcess(p.ID)
	if err == nil {
		unix.Close(pidfd)
	}
	return err != unix.ESRCH // a zombie keeps its brand
}
