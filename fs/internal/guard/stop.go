package guard

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
)

// scanPause is the least rest between two scans of /proc.
const scanPause = 20 * time.Millisecond

// Stop says how to stop the holders on a board.
type Stop struct {
	// Terminate sends SIGTERM first; see Board.KillBy.
	Terminate bool
	// Settled is asked after each scan whether an empty one can be believed: a
	// descriptor can hide from /proc, in a socket or in an open that is returning.
	Settled func() bool
	// Report, if set, is told of each step and of the holders that it concerns.
	Report func(step string, holders []string)
}

// StopHolders returns when all the holders have exited, however long that takes.
func (b *Board) StopHolders(s Stop) {
	t := holders.NewTracker(b.scope)
	defer t.Close()
	report := func(step string) {
		if names := t.Describe(); s.Report != nil && len(names) > 0 {
			s.Report(step, names)
		}
	}
	killed, overdue, clearScans := false, false, 0
	for first := true; ; first = false {
		left := time.Duration(b.killAt.Load()) - Now()
		if left <= 0 && !killed && !first {
			report("killing holders")
			killed = true
			t.Kill()
		}
		if left <= -b.grace && !overdue {
			report("holders have outlived SIGKILL; the lease is not given up until they exit")
			overdue = true
		}
		began := Now()
		result := t.Scan(b.posted())
		// Only those found at first: what a SIGTERM handler starts gets its time.
		if s.Terminate && (first || result.NewHold) {
			report("terminating holders")
			t.Terminate()
		}
		if clearScans++; !result.Clear {
			clearScans = 0
		}
		if s.Settled() && clearScans >= 2 {
			return
		}
		pause := max(scanPause, Now()-began)
		if !killed {
			pause = min(pause, time.Duration(b.killAt.Load())-Now())
		} else if overdue {
			pause *= 10
		}
		time.Sleep(pause)
	}
}
