package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"
	"time"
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
	log    *slog.Logger

	// Guarded by fs.mu.
	state   spaceState
	problem error         // why it has failed
	changed chan struct{} // closed when the state changes
	session *session      // the latest; nil before the first join
	closing map[string][]chan struct{}
}

func newSpace(f *fileSystem, config Lockspace) *space {
	s := &space{fs: f, config: config, ls: config.Lockspace, name: config.Lockspace.Info().Name}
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

// run keeps the lockspace joined until the mount ends. It sends the outcome of
// the first join, and returns that of leaving.
func (s *space) run(ready chan<- error) error {
	if s.config.Join == nil {
		ready <- nil
		s.browse()
		return nil
	}
	session, err := s.join()
	if err != nil {
		err = fmt.Errorf("lockspace %q: %w", s.name, err)
		s.setState(failed, err)
	}
	ready <- err
	for session != nil {
		err := session.run()
		if s.fs.ctx.Err() != nil {
			return err
		}
		session = s.rejoin(session.host)
	}
	return nil
}

// browse watches the hosts, since only time shows which of them live.
func (s *space) browse() {
	for {
		if _, err := s.ls.Hosts(); err != nil {
			s.log.Warn("cannot read the hosts", "error", err)
		}
		if !s.sleep(2 * s.ls.Info().IOTimeout) {
			return
		}
	}
}

func (s *space) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.fs.ctx.Done():
		return false
	}
}

func (s *space) join() (*session, error) {
	host := s.config.Host
	if host == nil {
		var err error
		if host, err = s.ls.Join(s.fs.ctx, *s.config.Join); err != nil {
			return nil, err
		}
	}
	return s.begin(host)
}

// rejoin tries until it succeeds, or the mount ends.
func (s *space) rejoin(old *lease.Host) *session {
	for last := ""; s.fs.ctx.Err() == nil; s.sleep(s.ls.Info().IOTimeout / 2) {
		host, err := old.Rejoin(s.fs.ctx, func(message string) {
			s.setState(joining, nil)
			s.log.Info(message)
		})
		if err == nil {
			var session *session
			if session, err = s.begin(host); err == nil {
				return session
			}
		}
		s.setState(failed, err)
		if err.Error() != last && s.fs.ctx.Err() == nil {
			s.log.Warn("cannot rejoin yet", "error", err)
			last = err.Error()
		}
	}
	return nil
}

func (s *space) begin(host *lease.Host) (*session, error) {
	session, err := newSession(s, host)
	if err != nil {
		return nil, errors.Join(err, host.Leave())
	}
	s.fs.mu.Lock()
	s.session = session
	s.fs.mu.Unlock()
	s.setState(joined, nil)
	health := host.Health()
	s.log.Info("joined", "host_id", health.ID, "generation", health.Generation)
	return session, nil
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
