package guard

import (
	"context"
	"fmt"
	"path/filepath"
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/shared"
)

// scanPause is the least rest between two scans of /proc.
const scanPause = 20 * time.Millisecond

// Stop says how to stop the holders on a board.
type Stop struct {
	// Terminate sends SIGTERM first; see Board.Begin.
	Terminate bool
	// Daemon says that this process is the one that takes holds off the board.
	Daemon bool
	// Tended is asked before each scan whether holds come off the board as they
	// close. Then only an empty board ends the stopping: a descriptor can hide
	// from /proc, in a socket or in an open that is returning.
	Tended func() bool
	// Report, if set, is told of each step and of the holders that it concerns.
	Report func(step string, holders []string)
}

// StopHolders returns when all the holders have exited, however long that takes,
// or else when the context ends.
func (b *Board) StopHolders(ctx context.Context, s Stop) error {
	t := holders.NewTracker(b.scope, filepath.Dir(b.path))
	defer t.Close()
	report := func(step string) {
		if names := t.Describe(); s.Report != nil && len(names) > 0 {
			s.Report(step, names)
		}
	}
	killed, overdue, clearScans := false, false, 0
	for first, began := true, shared.Now(); ctx.Err() == nil; first = false {
		tended := s.Tended()
		if b.untilKill() <= 0 && !killed && !first {
			report("killing holders")
			killed = true
			t.Kill()
		}
		scanBegan := shared.Now()
		result := t.Scan(b.posted(), s.Daemon && tended && scanBegan-began > holders.CloseLag)
		// Only those found at first: what a SIGTERM handler starts gets its time.
		if s.Terminate && (first || result.NewHold) {
			report("terminating holders")
			t.Terminate()
		}
		if clearScans++; !result.Clear {
			clearScans = 0
		}
		open := b.countOpen()
		if clearScans >= 2 && (open == 0 || !tended && b.untilKill() < 0) {
			return nil
		}
		if killed && !overdue && min(-b.untilKill(), shared.Now()-began) > time.Second {
			overdue = true
			if s.Report != nil {
				s.Report(fmt.Sprintf("holders have outlived SIGKILL; %d leases stay open, and none is given up until they have exited", open), t.Describe())
			}
		}
		pause := max(scanPause, shared.Now()-scanBegan)
		if !killed {
			pause = min(pause, b.untilKill())
		} else if overdue {
			pause *= 10
		}
		time.Sleep(pause)
	}
	return context.Cause(ctx)
}
