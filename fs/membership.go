package fs

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/guard"
	"github.com/leasefs/leasefs/lease"
)

// run keeps the lockspace joined until the mount ends. It sends the outcome of
// the first join, and returns that of leaving.
func (s *space) run(ready chan<- error) error {
	if _, err := s.resources(); err != nil {
		s.log.Warn("cannot list the resources", "error", err)
	}
	if s.config.Join == nil {
		ready <- nil
		s.browse()
		return nil
	}
	defer func() {
		if s.post != nil {
			s.post.close()
		}
	}()
	host, err := s.join()
	if err != nil {
		err = fmt.Errorf("lockspace %q: %w", s.name, err)
		s.setState(failed, err)
		ready <- err
		return nil
	}
	session := s.begin(host)
	ready <- nil
	for {
		if err := session.run(); s.fs.ctx.Err() != nil {
			return err
		}
		if host = s.rejoin(host); host == nil {
			return nil
		}
		session = s.begin(host)
	}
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

// key names the lockspace among all that are mounted on this machine.
func (s *space) key() string {
	return fmt.Sprintf("%.12x", sha256.Sum256([]byte(s.ls.Info().UUID+s.name)))
}

func (s *space) reportStop(step string, holders []string) { s.log.Warn(step, "holders", holders) }

func (s *space) join() (host *lease.Host, err error) {
	if s.post, err = s.newPost(); err == nil {
		err = s.stopOrphans()
	}
	switch host = s.config.Host; {
	case host == nil && err == nil:
		return s.ls.Join(s.fs.ctx, *s.config.Join)
	case host != nil && err != nil:
		err = errors.Join(err, host.Leave())
	}
	return host, err
}

// stopOrphans sees to it that no holder from an earlier mount is left.
func (s *space) stopOrphans() error {
	return guard.StopOrphans(s.fs.ctx, s.fs.runDir, s.key(), 0, func(step string, holders []string) {
		s.reportStop(step, holders)
		if progress := s.config.Join.Progress; progress != nil {
			progress(lease.Printable(fmt.Sprintf("an earlier mount died with leases held; waiting for its holders, which get SIGKILL within half its fence timeout: %v", holders)))
		}
	})
}

// rejoin tries until it succeeds, or returns nil when the mount ends.
func (s *space) rejoin(old *lease.Host) *lease.Host {
	used := s.post
	attempt := func() (*lease.Host, error) {
		if s.post == used {
			fresh, err := s.newPost()
			if err != nil {
				return nil, err
			}
			s.post = fresh
			used.close()
		}
		return old.Rejoin(s.fs.ctx, func(message string) {
			s.setState(joining, nil)
			s.log.Info(message)
		})
	}
	for last := ""; s.fs.ctx.Err() == nil; s.sleep(s.ls.Info().IOTimeout / 2) {
		host, err := attempt()
		if err == nil {
			return host
		}
		s.setState(failed, err)
		if err.Error() != last && s.fs.ctx.Err() == nil {
			s.log.Warn("cannot rejoin yet", "error", err)
			last = err.Error()
		}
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
