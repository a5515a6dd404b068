package session

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

// In each logWindow, so many grants are logged by default, each with its release.
const (
	logWindow     = time.Minute
	loggedPerName = 10
	loggedInAll   = 100
)

// grantLog keeps a busy lock from flooding the log, and from crowding out the others.
type grantLog struct {
	mu              sync.Mutex
	byName          map[string]int // nil between windows
	logged, skipped int
}

// levelFor returns that of a new grant's lines.
func (l *grantLog) levelFor(name string, log *slog.Logger) slog.Level {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.byName == nil {
		l.byName = map[string]int{}
		time.AfterFunc(logWindow, func() { l.endWindow(log) })
	}
	if l.logged == loggedInAll || l.byName[name] == loggedPerName {
		l.skipped++
		return slog.LevelDebug
	}
	l.logged, l.byName[name] = l.logged+1, l.byName[name]+1
	return slog.LevelInfo
}

func (l *grantLog) endWindow(log *slog.Logger) {
	l.mu.Lock()
	skipped := l.skipped
	l.byName, l.logged, l.skipped = nil, 0, 0
	l.mu.Unlock()
	if skipped > 0 && !log.Enabled(context.Background(), slog.LevelDebug) {
		log.Info("further grants were not logged", "count", skipped, "within", logWindow)
	}
}

func (s *session) logGranted(g *grant, waited bool) {
	if s.log.Enabled(s.ctx, g.logLevel) {
		s.log.Log(s.ctx, g.logLevel, "granted", "name", g.name, "pid", g.taker.PID, "command", g.taker.Command, "token", g.lease.Token(), "waited", waited)
	}
}

func (s *session) logReleased(g *grant) {
	if s.log.Enabled(s.ctx, g.logLevel) {
		s.log.Log(s.ctx, g.logLevel, "released", "name", g.name, "pid", g.taker.PID, "held", time.Since(g.since).Round(time.Millisecond))
	}
}
