package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"sync/atomic"

	"github.com/leasefs/leasefs/fs/internal/fence/watchdog"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// spaceState is the "state" of .status.
type spaceState string

const (
	browsing spaceState = "browsing"
	joining  spaceState = "joining"
	joined   spaceState = "joined"
	failing  spaceState = "failing" // only shown: it is joined, and overdue
	failed   spaceState = "failed"
)

var errFailed = errors.New("the lockspace has failed")

// space is a lockspace on this mount, through any number of joins.
type space struct {
	fs     *fileSystem
	config Lockspace
	ls     *lease.Lockspace
	name   string
	number int // on the watchdog
	log    *slog.Logger
	post   *post // run's own
	known  lastKnown

	tally   tally
	waiters waiterTable

	// ctx ends with the mount, or when the lockspace is retired, and then done is closed.
	ctx    context.Context
	retire context.CancelCauseFunc
	done   chan struct{}
	// earlier are the done of retired spaces that had this name.
	earlier     []chan struct{}
	unreachable atomic.Bool // the last check of its file failed

	// Guarded by fs.mu.
	state   spaceState
	problem error         // why it has failed
	changed chan struct{} // closed when the state changes
	session *session      // the latest; nil before the first join
	closing map[string][]chan struct{}
}

func newSpace(f *fileSystem, config Lockspace) *space {
	s := &space{fs: f, config: config, ls: config.Lockspace, name: tree.FileName(config.Lockspace.Info().Name), done: make(chan struct{})}
	s.ctx, s.retire = context.WithCancelCause(f.ctx)
	s.log = f.log.With("lockspace", s.name)
	s.state, s.changed, s.closing = joining, make(chan struct{}), map[string][]chan struct{}{}
	if config.Join == nil {
		s.state = browsing
	}
	return s
}

func (s *space) where() string { return cmp.Or(s.ls.Info().Path, s.config.Storage) }

// checkJoin returns why the lockspace can never be joined by this mount.
func (s *space) checkJoin() error {
	if err := s.ls.CheckJoin(*s.config.Join); err != nil || s.fs.watchdog == nil {
		return err
	}
	if s.number >= watchdog.MaxLockspaces {
		return fmt.Errorf("%w: a watchdog serves at most %d lockspaces", lease.ErrInvalid, watchdog.MaxLockspaces)
	}
	return s.fs.watchdog.Fits(watchdog.Needs{IO: s.ls.Info().IOTimeout, Fence: s.config.Join.FenceTimeout})
}

func (s *space) setState(state spaceState, problem error) {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	s.state, s.problem = state, problem
	close(s.changed)
	s.changed = make(chan struct{})
}

// withSession runs fn as a joined host, sitting out a join in progress. fn's
// context also ends when the session begins to stop, and the session waits for it.
func (s *space) withSession(ctx context.Context, fn func(context.Context, *session) error) error {
	session, err := s.enter(ctx)
	if err != nil {
		return err
	}
	defer session.calls.Done()
	ctx, cancel := context.WithCancelCause(ctx)
	defer cancel(nil)
	defer context.AfterFunc(session.ctx, func() { cancel(context.Cause(session.ctx)) })()
	return fn(ctx, session)
}

func (s *space) enter(ctx context.Context) (*session, error) {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	for s.state == joining {
		changed := s.changed
		s.fs.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.fs.mu.Lock()
		if err := cmp.Or(context.Cause(ctx), context.Cause(s.ctx)); err != nil {
			return nil, err
		}
	}
	switch {
	case s.retired():
		return nil, errRetired
	case s.state == browsing:
		return nil, errBrowsing
	case s.state == failed:
		return nil, fmt.Errorf("%w: %v", errFailed, s.problem)
	case s.session.ctx.Err() != nil:
		return nil, context.Cause(s.session.ctx)
	}
	s.session.calls.Add(1)
	return s.session, nil
}

// settle waits for the releases of a resource that have begun, so that a call
// never sees a hold that was closed before the call was made.
func (s *space) settle(name string) {
	s.fs.mu.Lock()
	closing := slices.Clone(s.closing[name])
	s.fs.mu.Unlock()
	for _, done := range closing {
		<-done
	}
}

// beginClosing, under fs.mu, makes settle wait until the result is called.
func (s *space) beginClosing(name string) (end func()) {
	done := make(chan struct{})
	s.closing[name] = append(s.closing[name], done)
	return func() {
		s.fs.mu.Lock()
		defer s.fs.mu.Unlock()
		if s.closing[name] = slices.DeleteFunc(s.closing[name], func(c chan struct{}) bool { return c == done }); len(s.closing[name]) == 0 {
			delete(s.closing, name)
		}
		close(done)
	}
}

// hasFailed reports whether it was joined, and is no longer.
func (s *space) hasFailed() bool {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	return s.state == failed && s.session != nil
}

// standing is how a space is, as of this moment.
type standing struct {
	state   spaceState
	problem error
	session *session // nil before the first join
	health  lease.HostHealth
}

func (s *space) standing() standing {
	s.fs.mu.Lock()
	now := standing{state: s.state, problem: s.problem, session: s.session}
	s.fs.mu.Unlock()
	if now.session != nil {
		now.health = now.session.host.Health()
	} else if s.config.Join != nil {
		now.health.FenceTimeout = s.config.Join.FenceTimeout
	}
	switch {
	case now.state != joined:
	case now.health.Err != nil:
		now.state, now.problem = failed, now.health.Err
	case now.health.Failing:
		now.state, now.problem = failing, now.health.Trouble
	case now.health.Recovering != nil:
		now.problem = now.health.Recovering
	}
	return now
}
