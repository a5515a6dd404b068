package fs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/lease"
)

// run keeps the lockspace joined until the mount ends or it is retired. It tells
// the outcome of the first try at joining, and returns that of leaving.
func (s *space) run(ready func(error)) error {
	if _, err := s.resources(); err != nil && !s.retired() {
		s.log.Warn("cannot list the resources", "error", err)
	}
	if s.config.Join == nil {
		ready(nil)
		s.browse()
		return nil
	}
	if err := s.checkJoin(); err != nil {
		if s.config.Host != nil {
			err = errors.Join(err, s.config.Host.Leave())
		}
		s.cannotJoin(err, ready)
		s.browse()
		return nil
	}
	// The holders of the lockspace that had this name must be gone first.
	for _, done := range s.earlier {
		<-done
	}
	go s.watchFile() // not waited for: it may be asking storage that hangs
	defer func() {
		if s.post != nil {
			s.post.close()
		}
	}()
	host, err := s.join(s.config.Host, *s.config.Join)
	if err != nil {
		s.cannotJoin(err, ready)
		ready = func(error) {}
		host = s.keepTrying(err, func(progress func(string)) (*lease.Host, error) {
			o := *s.config.Join
			o.Progress = progress
			return s.join(nil, o)
		})
	}
	for ; host != nil; host = s.rejoin(host) {
		session := s.begin(host)
		ready(nil)
		ready = func(error) {}
		if err := session.run(); s.ctx.Err() != nil {
			return err
		}
	}
	return nil
}

func (s *space) cannotJoin(err error, ready func(error)) {
	if s.retiredBy(err) {
		err = errRetired
	} else if s.ctx.Err() == nil {
		s.log.Warn("cannot join", "error", err)
	}
	s.setState(failed, err)
	ready(fmt.Errorf("lockspace %q: %w", s.name, err))
}

// browse watches the hosts, since only time shows which of them live.
func (s *space) browse() {
	for readable := true; ; {
		_, err := s.ls.Hosts()
		if err != nil && readable {
			s.log.Warn("cannot read the hosts", "error", err)
		} else if err == nil && !readable {
			s.log.Info("the hosts can be read again")
		}
		readable = err == nil
		if !s.sleep(2 * s.ls.Info().IOTimeout) {
			return
		}
	}
}

func (s *space) sleep(d time.Duration) bool {
	select {
	case <-time.After(d):
		return true
	case <-s.ctx.Done():
		return false
	}
}

// key names the lockspace among all that are mounted on this machine.
func (s *space) key() string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.ls.Info().UUID+s.name)))
}

// join joins, unless host has already.
func (s *space) join(host *lease.Host, o lease.JoinOptions) (_ *lease.Host, err error) {
	if s.post == nil {
		s.post, err = s.newPost()
	}
	if err == nil {
		err = s.stopOrphans()
	}
	if err == nil && host != nil {
		err = host.Ready(s.ctx)
	}
	switch {
	case err == nil && host == nil:
		return s.ls.Join(s.ctx, o)
	case err == nil:
		return host, nil
	case host != nil:
		err = errors.Join(err, host.Leave())
	}
	return nil, err
}

// stopOrphans sees to it that no holder from an earlier mount is left.
func (s *space) stopOrphans() error {
	progress := s.config.Join.Progress
	if progress == nil {
		progress = func(message string) { s.log.Info(message) }
	}
	return guard.StopOrphans(s.ctx, s.fs.runDir, s.key(), 0, guard.Stop{Log: s.log, Found: func(holders []string) {
		progress(lease.Printable(fmt.Sprintf("an earlier mount died with leases held; waiting for its holders, which get SIGKILL within half its fence timeout: %v", holders)))
	}})
}

func (s *space) rejoin(old *lease.Host) *lease.Host {
	used := s.post
	return s.keepTrying(nil, func(progress func(string)) (*lease.Host, error) {
		if s.post == used {
			fresh, err := s.newPost()
			if err != nil {
				return nil, err
			}
			s.post = fresh
			used.close()
		}
		return old.Rejoin(s.ctx, progress)
	})
}

// keepTrying joins, or returns nil when the space ends. last is the outcome of a
// try that has just been made, if any.
func (s *space) keepTrying(last error, attempt func(progress func(string)) (*lease.Host, error)) *lease.Host {
	for s.ctx.Err() == nil && (last == nil || s.sleep(s.ls.Info().IOTimeout/2)) {
		host, err := attempt(func(message string) {
			s.setState(joining, nil)
			s.log.Info(message)
		})
		if err == nil {
			return host
		}
		s.setState(failed, err)
		if (last == nil || err.Error() != last.Error()) && s.ctx.Err() == nil {
			s.log.Warn("cannot rejoin yet", "error", err)
		}
		last = err
	}
	return nil
}

func (s *space) begin(host *lease.Host) *session {
	session := newSession(s.post, host)
	s.fs.mu.Lock()
	s.session = session
	s.fs.mu.Unlock()
	s.setState(joined, nil)
	health := host.Health()
	s.log.Info("joined", "host_id", health.ID, "generation", health.Generation)
	return session
}
