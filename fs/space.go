package fs

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"unicode"

	"github.com/leasefs/leasefs/lease"
)

// spaceState is the "state" of .status. A joined host may also be "failing".
type spaceState string

const (
	browsing spaceState = "browsing"
	joining  spaceState = "joining"
	joined   spaceState = "joined"
	failed   spaceState = "failed"
)

// space is a lockspace on this mount, through any number of joins.
type space struct {
	fs     *fileSystem
	config Lockspace
	ls     *lease.Lockspace
	name   string
	number int // among the mount's
	log    *slog.Logger
	post   *post // run's own
	known  lastKnown

	// Guarded by fs.mu.
	state   spaceState
	problem error         // why it has failed
	changed chan struct{} // closed when the state changes
	session *session      // the latest; nil before the first join
	closing map[string][]chan struct{}
}

func newSpace(f *fileSystem, config Lockspace) *space {
	s := &space{fs: f, number: len(f.spaces), config: config, ls: config.Lockspace, name: config.Lockspace.Info().Name}
	s.log = f.log.With("lockspace", s.name)
	s.state, s.changed, s.closing = joining, make(chan struct{}), map[string][]chan struct{}{}
	if config.Join == nil {
		s.state = browsing
	}
	return s
}

func (s *space) check(others []*space) error {
	if !isFileName(s.name) {
		return fmt.Errorf("%s: %w: lockspace name %q cannot be a directory's", s.config.Storage, lease.ErrUnsupported, s.name)
	}
	if i := slices.IndexFunc(others, func(o *space) bool { return o.name == s.name }); i >= 0 {
		return fmt.Errorf("%w: %s and %s both hold a lockspace %q", lease.ErrInvalid, others[i].config.Storage, s.config.Storage, s.name)
	}
	if s.config.Join == nil {
		return nil
	}
	return s.ls.CheckJoin(*s.config.Join)
}

// isFileName reports whether a name from the disk can be shown as it is.
func isFileName(name string) bool {
	return name != "" && name[0] != '.' && !strings.ContainsFunc(name, func(r rune) bool { return r == '/' || unicode.IsControl(r) })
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
		}
		s.fs.mu.Lock()
		if err := context.Cause(ctx); err != nil {
			return nil, err
		}
	}
	switch {
	case s.state == browsing:
		return nil, errBrowsing
	case s.state == failed:
		return nil, fmt.Errorf("the lockspace has failed: %v", s.problem)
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

func (s *space) hasFailed() bool {
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	return s.state == failed
}
