package session

import (
	"cmp"
	"context"
	"errors"

	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/lease"
)

// inspectEdition is inspectName for a name in .flock.
func (s *Space) inspectEdition(name string, editions *fcntl.Editions) (status lease.ResourceStatus, seen bool, err error) {
	end := editions.Look()
	if status, err = s.inspectName(name); cmp.Or(err, status.Problem) != nil {
		end(nil)
		return status, false, err
	}
	end(&status.Edition)
	return status, true, nil
}

// LearnEdition looks at a name that has had no look. A descriptor from O_PATH comes with
// no other, and can be opened after a removal.
func (s *Space) LearnEdition(name string, editions *fcntl.Editions) {
	if !editions.Now().Seen {
		_, _, _ = s.inspectEdition(name, editions) // after a failure, opens are in doubt
	}
}

// editionAtOpen mostly needs no look, since the kernel has just asked for the attributes.
func (s *Space) editionAtOpen(name string, editions *fcntl.Editions) fcntl.Edition {
	e := editions.Now()
	if !e.Known {
		_, seen, _ := s.inspectEdition(name, editions)
		e = editions.Now()
		e.Known = seen // whatever later looks have skipped
	}
	return e
}

// Remake tells other hosts of an rm that leaves the name.
func (s *Space) Remake(ctx context.Context, name string) error {
	r, err := s.Find(name)
	if err == nil {
		return s.remake(ctx, r)
	}
	return unlessGone(err)
}

func (s *Space) remake(ctx context.Context, r lease.Resource) error {
	return unlessGone(s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.Remake(ctx, r) }))
}

// unlessGone drops the error for a name that has gone meanwhile, which other hosts can see.
func unlessGone(err error) error {
	if errors.Is(err, lease.ErrNotFound) {
		return nil
	}
	return err
}
