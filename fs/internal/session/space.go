package session

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// Space is a lockspace on a mount, through any number of joins.
type Space struct {
	Config
	Name  string
	Log   *slog.Logger
	Times tree.TimeTable

	mount    Mount
	number   int // for the fence
	known    lastKnown
	releases releaseTable
	waiters  waiterTable
	tally    tally

	// ctx ends with the mount, or when the lockspace is retired, and then done is closed.
	ctx  context.Context
	end  context.CancelCauseFunc
	done chan struct{}
	// earlier are the done of retired spaces that had this name.
	earlier []chan struct{}
	// relist has it retired if its file has gone. It is nil unless the mount follows its storage.
	relist      func()
	unreachable atomic.Bool // the last check of its file failed

	mu      sync.Mutex
	state   state
	problem error         // why it has failed
	changed chan struct{} // closed when the state changes
	session *session      // the latest; nil before the first join
}

func newSpace(ctx context.Context, m Mount, c Config) *Space {
	s := &Space{Config: c, Name: c.dirName(), mount: m, state: joining, changed: make(chan struct{}), done: make(chan struct{})}
	s.ctx, s.end = context.WithCancelCause(ctx)
	s.Log = m.Log.With("lockspace", s.Name)
	if c.Join == nil {
		s.state = browsing
	}
	return s
}

func (s *Space) setState(to state, problem error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.state, s.problem = to, problem
	close(s.changed)
	s.changed = make(chan struct{})
}

// current returns the state, and the latest session.
func (s *Space) current() (state, *session) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.state, s.session
}

// withSession runs fn as a joined host, sitting out a join in progress. fn's
// context also ends when the session begins to stop, and the session waits for it.
func (s *Space) withSession(ctx context.Context, fn func(context.Context, *session) error) error {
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

func (s *Space) enter(ctx context.Context) (*session, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for s.state.shown() == Joining {
		changed := s.changed
		s.mu.Unlock()
		select {
		case <-changed:
		case <-ctx.Done():
		case <-s.ctx.Done():
		}
		s.mu.Lock()
		if err := cmp.Or(context.Cause(ctx), context.Cause(s.ctx)); err != nil {
			return nil, err
		}
	}
	switch {
	case s.retired():
		return nil, ErrRetired
	case s.state == browsing:
		return nil, ErrBrowsing
	case s.state.shown() == Failed:
		return nil, fmt.Errorf("%w: %v", errFailed, s.problem)
	}
	return s.session, s.session.enter()
}

// grantsOn returns this mount's grants of r, oldest first, and their session. Only sharers can be several.
func (s *Space) grantsOn(r lease.Resource) (*session, []*grant) {
	_, session := s.current()
	if session == nil {
		return nil, nil
	}
	session.mu.Lock()
	defer session.mu.Unlock()
	return session, slices.Clone(session.grants[r])
}

func (s *Space) touchDir() { s.Times.Touch(tree.Entry{Kind: tree.SpaceDir, Name: s.Name}) }

// sleep reports whether the space goes on afterwards.
func (s *Space) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}
