package discover

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

var errNoDirectory = fmt.Errorf("%w: lockspaces are made and removed only in storage with one plain directory", os.ErrPermission)

func (s *Storage) PathFor(name string) (string, error) {
	dir, ok := s.files.Directory()
	if !ok {
		return "", errNoDirectory
	}
	if err := format.CheckLockspaceName(name); err != nil {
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

func (s *Storage) find(name string) format.Lockspace {
	spaces := s.Lockspaces()
	if i := slices.IndexFunc(spaces, func(ls format.Lockspace) bool { return ls.Info().Name == name }); i >= 0 {
		return spaces[i]
	}
	return nil
}

func (s *Storage) Create(ctx context.Context, name string, f format.FormatOptions, j format.JoinOptions) (format.Lockspace, format.Host, error) {
	asNative, err := isNative(f, 1)
	if asNative {
		err = native.CheckNewJoin(j, s.options, f)
	} else if err == nil {
		err = sanlock.CheckJoinOptions(j, s.options)
	}
	if err != nil {
		return nil, nil, err
	}
	path, err := s.PathFor(name)
	if err != nil {
		return nil, nil, err
	}
	if f.NewFile = true; asNative {
		return s.createNative(ctx, path, name, f, j)
	}
	return s.createSanlock(ctx, path, name, f, j)
}

func (s *Storage) createNative(ctx context.Context, path, name string, f format.FormatOptions, j format.JoinOptions) (format.Lockspace, format.Host, error) {
	info, err := formatNative(ctx, []string{path}, name, f)
	if s.Relist(); err != nil {
		return nil, nil, err
	}
	ls := s.find(name)
	if ls == nil || ls.Info().UUID != info.UUID {
		return nil, nil, errNotToBeFound(path)
	}
	h, err := ls.Join(ctx, j)
	return ls, h, err
}

func errNotToBeFound(path string) error {
	return fmt.Errorf("%s was made, but is not to be found: it was %w, or cannot be read", path, files.ErrRemoved)
}

func (s *Storage) createSanlock(ctx context.Context, path, name string, f format.FormatOptions, j format.JoinOptions) (format.Lockspace, format.Host, error) {
	staged, _, err := formatPath(ctx, path, name, f, s.options)
	if err != nil {
		return nil, nil, err
	}
	var ls *sanlock.Lockspace
	file, err := files.Adopt(staged, path)
	if err == nil {
		ls, err = sanlock.OpenAt(env.Real{}, quorum.Disk{Device: file}, s.options)
	}
	if err != nil {
		return nil, nil, errors.Join(err, staged.Close())
	}
	defer func() {
		s.mu.Lock()
		defer s.mu.Unlock()
		delete(s.made, file)
	}()
	h, err := joinAndPublish(ctx, ls, staged, j, func() error {
		// Whoever sees the file first must come upon this very Lockspace.
		ls.File = file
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
		return nil, nil, errors.Join(errNotToBeFound(path), h.Grants().Stop(), h.Leave())
	}
	return ls, h, nil
}

// CheckDirectory fails unless the storage is one directory, where lockspaces can be made and removed.
func (s *Storage) CheckDirectory() error {
	if _, ok := s.files.Directory(); !ok {
		return errNoDirectory
	}
	return nil
}
