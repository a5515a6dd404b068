package session

import (
	"context"
	"errors"
	"os"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// inTrouble reports whether it was joined and is no longer, or its storage hangs.
func (s *Space) inTrouble() bool {
	state, session := s.current()
	return !s.retired() && (state.shown() == Failed && session != nil || s.known.hanging() != nil)
}

// Find returns the resource or directory that has the name now, or in trouble last had it.
func (s *Space) Find(name string) (lease.Resource, error) {
	if err := s.Naming.Check(name); errors.Is(err, lease.ErrTooLong) {
		return lease.Resource{}, err
	} else if err != nil {
		return lease.Resource{}, lease.ErrNotFound
	}
	last, known := s.known.get(name)
	if known && s.inTrouble() {
		return last, nil
	}
	s.releases.settle(removals + name)
	r, err := s.Lockspace.Lookup(s.Naming.DiskName(name))
	switch {
	case err == nil:
		s.known.set(name, r)
	case errors.Is(err, lease.ErrNotFound):
		s.known.set(name, lease.Resource{})
	case s.RetiredBy(err):
		return r, ErrRetired
	case known:
		s.Log.Warn("cannot look up", "name", name, "error", s.known.note(err))
		return last, nil
	}
	return r, err
}

// List returns what is in a directory now, or in trouble last was. The top one is "".
func (s *Space) List(dir string) ([]lease.Resource, error) {
	if dir != "" && !s.Naming.Directories {
		return nil, lease.ErrNotFound // it was in an earlier lockspace of this name
	}
	if s.inTrouble() {
		if last, known := s.known.list(dir); known {
			return last, nil
		}
	}
	s.releases.settle(removals)
	list, err := s.Lockspace.List(dir)
	if err == nil {
		s.known.replace(dir, list, s.Naming)
	} else if s.RetiredBy(err) {
		return nil, ErrRetired
	} else if last, known := s.known.list(dir); known {
		s.Log.Warn("cannot list the resources; showing those last seen", "error", s.known.note(err))
		return last, nil
	}
	return list, err
}

// learnNames reads them all, for times of trouble.
func (s *Space) learnNames() {
	if all, err := s.Lockspace.Resources(); err == nil {
		s.known.fill(all, s.Naming)
	} else if !s.RetiredBy(err) && s.ctx.Err() == nil {
		s.Log.Warn("cannot list the resources", "error", err)
	}
}

// FindFile is Find for a name that may not be a directory's.
func (s *Space) FindFile(name string) (lease.Resource, error) {
	r, err := s.Find(name)
	if err == nil && r.IsDir() {
		return lease.Resource{}, lease.ErrIsDirectory
	}
	return r, err
}

// Create returns the resource with that name, making it if there is none.
func (s *Space) Create(ctx context.Context, name string) (r lease.Resource, made bool, err error) {
	err = s.withSession(ctx, func(ctx context.Context, session *session) (err error) {
		r, made, err = session.host.Create(ctx, s.Naming.DiskName(name))
		return creationError(name, err)
	})
	if s.known.set(name, r); made {
		s.touchParent(name)
	} else if r.IsDir() {
		return lease.Resource{}, false, lease.ErrIsDirectory
	}
	return r, made, err
}

// creationError tells a missing directory from a resource that was deleted as soon as
// it was made. Only the latter is worth another try.
func creationError(name string, err error) error {
	switch dir, _ := tree.Split(name); {
	case errors.Is(err, os.ErrExist):
		return ErrExists
	case errors.Is(err, lease.ErrNotFound) && dir != "":
		return ErrNoParent
	}
	return err
}

// Mkdir makes a directory in one that exists.
func (s *Space) Mkdir(ctx context.Context, name string) (r lease.Resource, err error) {
	if !s.Naming.Directories {
		return r, ErrFlat
	}
	err = s.withSession(ctx, func(ctx context.Context, session *session) (err error) {
		r, err = session.host.Mkdir(ctx, name)
		return creationError(name, err)
	})
	if err == nil {
		s.known.set(name, r)
		s.known.replace(name, nil, s.Naming)
		s.touchParent(name)
	}
	return r, err
}

// Rmdir removes a directory that is empty.
func (s *Space) Rmdir(ctx context.Context, name string) error {
	if !s.Naming.Directories {
		return lease.ErrNotFound
	}
	s.releases.settle(removals)
	err := s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.Rmdir(ctx, name) })
	if err == nil {
		s.known.set(name, lease.Resource{})
		s.touchParent(name)
	}
	return err
}

// touchParent says that a name has come or gone.
func (s *Space) touchParent(name string) {
	parent := tree.Entry{Kind: tree.SpaceDir, Name: s.Name}
	if dir, _ := tree.Split(name); dir != "" {
		parent = tree.Entry{Kind: tree.Dir, Name: dir}
	} else {
		s.Times.Touch(tree.Entry{Kind: tree.LocksDir, Name: ".flock"})
	}
	s.Times.Touch(parent)
}

// Delete removes a resource. For its exclusive holder that is put off until the
// release, and the file's inode is returned: were the name to go at once, it could be
// made again and have a second holder.
func (s *Space) Delete(ctx context.Context, t caller.Thread, name string) (putOff uint64, err error) {
	s.locks.NoticeCloses(name)
	s.releases.settle(name)
	err = s.withSession(ctx, func(ctx context.Context, session *session) error {
		return session.host.Delete(ctx, s.Naming.DiskName(name))
	})
	if err == nil {
		s.known.set(name, lease.Resource{})
		s.touchParent(name)
	} else if IsHeld(err) {
		return s.deleteAtRelease(ctx, t, name)
	}
	return 0, err
}

func (s *Space) deleteAtRelease(ctx context.Context, t caller.Thread, name string) (inode uint64, err error) {
	r, _ := s.Find(name)
	session, ours := s.grantsOn(r)
	c, err := t.Identify()
	if err != nil || len(ours) != 1 || ours[0].token() == 0 || !ours[0].entry.Covers(c.PID) {
		return 0, ErrBusy
	} else if err := s.remake(ctx, r); err != nil {
		return 0, err
	}
	session.mu.Lock()
	defer session.mu.Unlock()
	if !ours[0].inTable() {
		return 0, ErrBusy
	}
	ours[0].onDeleted = func() { s.touchParent(name) }
	return ours[0].inode, nil
}
