package guard

import (
	"context"
	"log/slog"
	"os"
	"time"
)

// Log is how guards reach the daemon's log. The zero value gives them none.
type Log struct {
	// Setting is passed to the function that the program's main gives to Main.
	Setting string
	// Stderr, if set, becomes theirs.
	Stderr *os.File
}

// OpenLog opens the log that a Log.Setting describes, and returns what flushes it.
type OpenLog func(setting string) (log *slog.Logger, flush func())

const (
	logBacklog = 4096 // lines
	logLag     = 2 * time.Second
)

// lateLog opens the log at the first line, and keeps the guard from waiting for that.
type lateLog struct {
	slog.Handler
	records chan slog.Record
	done    chan struct{}
}

func newLateLog(open func() (*slog.Logger, func())) lateLog {
	l := lateLog{slog.DiscardHandler, make(chan slog.Record, logBacklog), make(chan struct{})}
	go func() {
		defer close(l.done)
		record, more := <-l.records
		if !more {
			return
		}
		log, flush := open()
		defer flush()
		for ; more; record, more = <-l.records {
			if ctx := context.Background(); log.Enabled(ctx, record.Level) {
				_ = log.Handler().Handle(ctx, record) // there is nowhere to tell of a failure
			}
		}
	}()
	return l
}

func (lateLog) Enabled(context.Context, slog.Level) bool { return true }

func (l lateLog) Handle(_ context.Context, r slog.Record) error {
	select {
	case l.records <- r.Clone():
	default:
	}
	return nil
}

func (l lateLog) close() {
	close(l.records)
	select {
	case <-l.done:
	case <-time.After(logLag):
	}
}
