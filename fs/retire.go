package fs

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease"
)

const (
	// fileCheck is how often a lockspace looks whether its file is still there. Its
	// holders must be gone within the two seconds for which a new file gives no lease.
	fileCheck = 500 * time.Millisecond
	// checkPatience is how long a look-up of its directory waits for the same.
	checkPatience = 500 * time.Millisecond
)

var errRetired = errors.New("the lockspace is no longer on the storage")

func (s *space) retired() bool { return context.Cause(s.ctx) == errRetired }

// retiredBy reports whether err came of the lockspace's having gone for good, and
// sees to it that the mount knows.
func (s *space) retiredBy(err error) bool {
	removed := errors.Is(err, lease.ErrRemoved) || errors.Is(err, syscall.ESTALE) // as NFS puts it
	if d := s.fs.discovery; d != nil && removed && !s.retired() {
		d.Storage.Relist()
		s.fs.follow()
	}
	return err != nil && s.retired()
}

// orSuccessor runs fn on the lockspace that has s's name now. Like a resource's,
// a directory's node stands for a name.
func (s *space) orSuccessor(fn func(*space) error) error {
	for ; s != nil; s = s.fs.spaceNamed(s.name) {
		if s.retired() {
			continue
		}
		if err := fn(s); !s.retiredBy(err) {
			return err
		}
	}
	return errRetired
}

// watchFile fails the host once its file has been removed or replaced: another
// host could take the same leases in a new one.
func (s *space) watchFile() {
	for s.sleep(fileCheck) {
		err := s.ls.Check()
		if s.unreachable.Store(err != nil); !errors.Is(err, lease.ErrRemoved) {
			continue
		}
		s.fs.mu.Lock()
		session := s.session
		held := session != nil && len(session.holds) > 0
		s.fs.mu.Unlock()
		if (held || !s.retiredBy(err)) && session != nil {
			session.host.Fail(err)
		}
	}
}

// hasGone asks the storage, but does not wait for one that hangs: .status must answer.
func (s *space) hasGone() bool {
	if s.fs.discovery == nil || s.unreachable.Load() {
		return s.retired()
	}
	answer := make(chan error, 1)
	go func() { answer <- s.ls.Check() }()
	select {
	case err := <-answer:
		return s.retiredBy(err)
	case <-time.After(checkPatience):
		s.unreachable.Store(true)
		return false
	}
}
