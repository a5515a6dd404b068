// Package logs gives the daemon a log that never makes it wait. Holders must be
// stopped on time even if the log's disk hangs or its reader has stopped.
package logs

import (
	"fmt"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/coreos/go-systemd/v22/journal"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/fs"
	"github.com/lmittmann/tint"
	"golang.org/x/term"
)

const flushTimeout = time.Second

// Options say where the log goes: to File, or else to syslog or stderr.
type Options struct {
	File   string
	Syslog bool
	JSON   bool
	Level  slog.Level
}

// ToStderr reports whether the log is on standard error.
func (o Options) ToStderr() bool { return o.File == "" && !o.Syslog }

// Log is an open log.
type Log struct {
	*slog.Logger
	File  *os.File // nil unless the log goes to one
	queue *queue
}

// Open opens the log.
func Open(o Options) (*Log, error) {
	l := &Log{}
	var sink io.Writer = os.Stderr
	if o.File != "" {
		var err error
		if l.File, err = os.OpenFile(o.File, os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o644); err != nil {
			return nil, fmt.Errorf("the log file: %w", err)
		}
		sink = l.File
	} else if o.Syslog {
		sink = &syslogSink{}
	} else if isJournal, _ := journal.StderrIsJournalStream(); isJournal {
		sink = journalSink{os.Stderr}
	}
	l.queue = newQueue(sink, func(count uint64) { l.Warn("the log could not keep up", "lines_dropped", count) })
	switch {
	case o.JSON:
		l.Logger = slog.New(slog.NewJSONHandler(l.queue, &slog.HandlerOptions{Level: o.Level, ReplaceAttr: makePlain}))
	case o.ToStderr() && term.IsTerminal(int(os.Stderr.Fd())):
		l.Logger = slog.New(tint.NewTextHandler(l.queue, &tint.Options{Level: o.Level, ReplaceAttr: makePlain, NoColor: os.Getenv("NO_COLOR") != ""}))
	default:
		l.Logger = slog.New(slog.NewTextHandler(l.queue, &slog.HandlerOptions{Level: o.Level, ReplaceAttr: makePlain}))
	}
	return l, nil
}

// makePlain escapes what the handlers would not: tint passes on colour sequences,
// and JSON loses bytes that are not UTF-8.
func makePlain(_ []string, a slog.Attr) slog.Attr {
	switch v := a.Value.Any().(type) {
	case string:
		return slog.String(a.Key, plain.Message(v))
	case error:
		return slog.String(a.Key, plain.Message(v.Error()))
	case []string:
		texts := make([]string, len(v))
		for i := range v {
			texts[i] = plain.Message(v[i])
		}
		return slog.Any(a.Key, texts)
	}
	return a
}

// Close gives the lines that are queued a moment to get out.
func (l *Log) Close() {
	timeout := time.After(flushTimeout)
	select {
	case l.queue.lines <- nil:
	case <-timeout:
		return
	}
	select {
	case <-l.queue.done:
	case <-timeout:
	}
}

const settingFormat = "file=%q syslog=%t json=%t level=%d"

// ForGuards has the guards log where the daemon does.
func ForGuards(o Options) (g fs.GuardLog) {
	if o.File != "" {
		o.File, _ = filepath.Abs(o.File) // they run in the root
	} else if o.ToStderr() {
		g.Stderr = os.Stderr
	}
	g.Setting = fmt.Sprintf(settingFormat, o.File, o.Syslog, o.JSON, int(o.Level))
	return g
}

// OpenForGuard opens the log that ForGuards has described, or else syslog.
func OpenForGuard(setting string) (*slog.Logger, func()) {
	var o Options
	_, _ = fmt.Sscanf(setting, settingFormat, &o.File, &o.Syslog, &o.JSON, (*int)(&o.Level))
	log, err := Open(o)
	if err != nil {
		log, _ = Open(Options{Syslog: true, JSON: o.JSON, Level: o.Level}) // only a file can fail
	}
	return log.Logger, log.Close
}
