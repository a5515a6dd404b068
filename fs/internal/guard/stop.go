package guard

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/shared"
)

// scanPause is the least rest between two scans of /proc.
const scanPause = 20 * time.Millisecond

// Stop says how to stop the holders on a board.
type Stop struct {
	// Terminate says that this process owes the holders their SIGTERM; see Board.Begin.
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
func (b *Board) StopHolders(ctx context.Context, how Stop) error {
	s := stopping{Stop: how, board: b, tracker: b.newTracker(b.brand), began: shared.Now()}
	defer s.tracker.Close()
	s.tracker.Unhurried = func() bool { return b.warned.Load() && b.untilKill() > 0 }
	for clearScans := 0; ctx.Err() == nil; {
		tended, scanBegan := s.Tended(), shared.Now()
		result := s.tracker.Scan(b.posted(), s.Daemon && tended && scanBegan-s.began > holders.CloseLag)
		s.warn(result.NewHold)
		if clearScans++; !result.Clear {
			clearScans = 0
		}
		open := b.countOpen()
		if clearScans >= holders.SureScans && (open == 0 || !tended && b.untilKill() < 0) {
			return nil
		}
		stuck := s.checkStuck(open)
		s.pause(shared.Now()-scanBegan, stuck)
		s.kill()
	}
	return context.Cause(ctx)
}

// stopping is one process's part in stopping the holders. The daemon and the guard
// each do all of it, except that only one sends SIGTERM.
type stopping struct {
	Stop
	board   *Board
	tracker *holders.Tracker
	began   time.Duration

	warned, killed, complained bool
}

func (s *stopping) report(step string, names []string) {
	if s.Report != nil && len(names) > 0 {
		s.Report(step, names)
	}
}

// warn sends SIGTERM, but only to those found at first: what a handler starts gets
// its time. Whoever owes it may be slow or dead, so another steps in at half time.
func (s *stopping) warn(newHold bool) {
	b := s.board
	first := !b.warned.Load() && (s.Terminate || b.untilKill() <= time.Duration(b.grace.Load())/2)
	if !first && !(newHold && s.warned) {
		return
	}
	if names := s.tracker.Describe(); len(names) > 0 {
		s.report("terminating holders", names)
		s.tracker.Terminate()
		s.warned = true
		b.warned.Store(true) // only now, or the other could kill them first
	}
}

// kill sends SIGKILL once that is due.
func (s *stopping) kill() {
	if !s.killed && s.board.untilKill() <= 0 {
		s.warn(false)
		s.report("killing holders", s.tracker.Describe())
		s.tracker.Kill()
		s.killed = true
	}
}

// checkStuck reports whether SIGKILL has left holders, and tells of that once.
func (s *stopping) checkStuck(open int) (stuck bool) {
	if !s.killed || min(-s.board.untilKill(), shared.Now()-s.began) < time.Second {
		return false
	}
	names := s.tracker.Describe()
	stuck = open > 0 || len(names) > 0
	if stuck && !s.complained && s.Report != nil {
		s.complained = true
		s.Report(fmt.Sprintf("holders have outlived SIGKILL; %d leases stay open, and none is given up until they have exited", open), names)
	}
	return stuck
}

// pause leaves the machine at least as much time as the last scan took.
func (s *stopping) pause(scanTime time.Duration, stuck bool) {
	pause := max(scanPause, scanTime)
	if !s.killed {
		pause = min(pause, s.board.untilKill())
	} else if stuck {
		pause *= 10
	}
	time.Sleep(pause)
}
