package session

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

func (s *Space) retired() bool { return context.Cause(s.ctx) == ErrRetired }

// RetiredBy reports whether err came of the lockspace's having gone for good, and
// sees to it that the mount knows.
func (s *Space) RetiredBy(err error) bool {
	removed := errors.Is(err, lease.ErrRemoved) || errors.Is(err, syscall.ESTALE) // as NFS puts it
	if s.relist != nil && removed && !s.retired() {
		s.relist()
	}
	return err != nil && s.retired()
}

// OrStale is for the error of a call on a descriptor, whose resource or lockspace may have gone.
func (s *Space) OrStale(err error) error {
	if errors.Is(err, lease.ErrNotFound) || s.RetiredBy(err) {
		return ErrStale
	}
	return err
}

// watchFile fails the host once its file has been removed or replaced: another
// host could take the same leases in a new one.
func (s *Space) watchFile() {
	for s.sleep(fileCheck) {
		err := s.Lockspace.Check()
		if s.unreachable.Store(err != nil); !errors.Is(err, lease.ErrRemoved) {
			continue
		}
		_, session := s.current()
		inUse := session != nil && session.count(func(*grant) bool { return true }) > 0
		if (inUse || !s.RetiredBy(err)) && session != nil {
			session.host.Fail(err)
		}
	}
}

// hasGone asks the storage, but does not wait for one that hangs: .status must answer.
func (s *Space) hasGone() bool {
	if s.relist == nil || s.unreachable.Load() {
		return s.retired()
	}
	answer := make(chan error, 1)
	go func() { answer <- s.Lockspace.Check() }()
	select {
	case err := <-answer:
		return s.RetiredBy(err)
	case <-time.After(checkPatience):
		s.unreachable.Store(true)
		return false
	}
}
