package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

var errNoDirectory = fmt.Errorf("%w: lockspaces are made and removed only in storage with one plain directory", os.ErrPermission)

// PathFor returns the file in the storage's directory that a new lockspace would
// get. The error is os.ErrExist if anything on the storage bears that lockspace's
// name, and the path is then still set. It is os.ErrPermission unless there is
// exactly one directory: hosts must all race for the same file.
func (s *Storage) PathFor(name string) (string, error) {
	dir, ok := s.files.Directory()
	if !ok {
		return "", errNoDirectory
	}
	if err := checkName("lockspace name", name, MaxLockspaceName); err != nil {
		return "", err
	}
	// What cannot be read may have the name.
	if err := cmp.Or(s.files.CheckDirectory(), s.Rescan()); err != nil {
		return "", err
	}
	path := dir + "/" + name + ".leases"
	if s.find(name) != nil {
		return path, fmt.Errorf("lockspace %q: %w", name, os.ErrExist)
	}
	return path, nil
}

func (s *Storage) find(name string) *Lockspace {
	spaces := s.Lockspaces()
	if i := slices.IndexFunc(spaces, func(ls *Lockspace) bool { return ls.info.Name == name }); i >= 0 {
		return spaces[i]
	}
	return nil
}

// Create makes a lockspace at [Storage.PathFor], and joins it at once. Of hosts
// that race, one succeeds and the others get os.ErrExist.
func (s *Storage) Create(ctx context.Context, name string, f FormatOptions, j JoinOptions) (*Lockspace, *Host, error) {
	if err := j.Check(s.options); err != nil {
		return nil, nil, err
	}
	path, err := s.PathFor(name)
	if err != nil {
		return nil, nil, err
	}
	f.NewFile = true
	staged, _, err := formatPath(ctx, path, name, f, s.options)
	if err != nil {
		return nil, nil, err
	}
	var ls *Lockspace
	file, err := files.Adopt(staged, path)
	if err == nil {
		ls, err = openAt(env.Real{}, quorum.Disk{Device: file}, s.options)
	}
	if err != nil {
		return nil, nil, errors.Join(err, staged.Close())
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.made, file)
	}()
	h, err := ls.joinAndPublish(ctx, staged, j, func() error {
		// Whoever sees the file first must come upon this very Lockspace.
		ls.file = file
		s.own(ls)
		s.files.Admit(file)
		s.mu.Lock()
		defer s.mu.Unlock()
		s.made[file] = ls
		return nil
	})
	if s.Relist(); err != nil {
		return nil, nil, err
	}
	if s.find(name) != ls {
		err := fmt.Errorf("%s was made, but is not to be found: it was %w, or cannot be read", path, ErrRemoved)
		return nil, nil, errors.Join(err, h.Leave())
	}
	return ls, h, nil
}

// CheckRemove returns an error that RemoveLockspace would give now, without joining.
func (ls *Lockspace) CheckRemove() error {
	if ls.owner == nil || !ls.ours() || ls.info.Offset != 0 {
		return fmt.Errorf("%w: only a lockspace that leasefs made in a directory can be removed", os.ErrPermission)
	}
	if _, ok := ls.owner.files.Directory(); !ok {
		return errNoDirectory
	}
	resources, err := ls.Resources()
	if err == nil {
		err = ls.file.Removable(ls.info.IOTimeout)
	}
	if err == nil && len(resources) > 0 {
		err = fmt.Errorf("%w, such as %q", ErrNotEmpty, resources[0].name)
	}
	return err
}

// RemoveLockspace removes the file of a lockspace that has no resources, and so no
// holders, from its directory. Hosts that are joined, this one too, can take no
// lease there any more and should leave. It waits for the index as Create does.
func (h *Host) RemoveLockspace(ctx context.Context) error {
	ls := h.ls
	err := h.withIndex(ctx, func(index *rindex.Editor, l *Lease) error {
		if err := ls.CheckRemove(); err != nil {
			return err
		}
		// If we stall, whoever takes the index over finds this, and cancels the removal.
		if err := index.SetClosed(true); err != nil {
			return err
		}
		err := ls.file.Remove(ls.info.UUID, func() error { return cmp.Or(context.Cause(l.Context()), h.check()) }, ls.info.IOTimeout)
		if err != nil {
			l.end(err)                  // so that a call which has timed out goes no further
			_ = ls.cancelRemoval(index) // or else the next change does
		}
		return err
	})
	if err != nil {
		return fmt.Errorf("removing lockspace %q: %w", ls.info.Name, err)
	}
	ls.owner.Relist()
	return nil
}

// cancelRemoval opens an index that was closed for a removal, under its lease.
func (ls *Lockspace) cancelRemoval(index *rindex.Editor) error {
	if ls.file == nil {
		return files.ErrNotRemovable
	}
	if err := ls.file.Removable(ls.info.IOTimeout); err != nil {
		return cmp.Or(ls.Check(), fmt.Errorf("create a resource through a mount of its directory: %v", err))
	}
	if err := ls.file.CancelRemoval(ls.info.UUID, ls.info.IOTimeout); err != nil {
		return err
	}
	if err := ls.Check(); err != nil {
		return err
	}
	return index.SetClosed(false)
}
