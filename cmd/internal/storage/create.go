package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// openOrCreate is open for --create.
func (r *Request) openOrCreate(ctx context.Context) (o Opened, err error) {
	for _, path := range r.Sources.Paths {
		// An error here only skips this check.
		file, _ := filepath.Abs(path)
		if mountpoint, _ := filepath.Abs(r.Mountpoint); within(file, mountpoint) {
			return o, exit.Usage(fmt.Sprintf("%s is inside the mountpoint %s, which must be empty", path, r.Mountpoint))
		}
	}
	path, several, missing := r.Sources.Paths[0], len(r.Sources.Paths) > 1, false
	if !several {
		if missing, err = needsNewFile(path); err != nil {
			return o, err
		}
	}
	if missing && r.UUID != "" {
		return o, exit.With(exit.BadStorage, fmt.Sprintf("%s does not exist, and a new lockspace would not have UUID %s", path, r.UUID))
	}
	undo, err := makeMountpoint(r.Mountpoint)
	defer func() {
		if err != nil {
			undo()
		}
	}()
	if err = cmp.Or(err, fs.CheckMountpoint(r.Mountpoint)); err != nil {
		return o, err
	}
	if several {
		return r.createOnDisks(ctx)
	} else if IsDirectory(path) && r.UUID != "" {
		return r.open(ctx) // a new lockspace would not have it
	} else if IsDirectory(path) {
		return r.createInDirectory(ctx)
	}
	if missing {
		if o, err = r.createFile(ctx, path); !errors.Is(err, os.ErrExist) {
			return o, err
		}
	}
	ls, err := r.openOrFormat(ctx, path)
	if err != nil {
		return o, err
	}
	name := ls.Info().Name
	if err := ls.Close(); err != nil || name != r.Create {
		return o, cmp.Or(err, r.errOtherName(path, name))
	}
	return r.open(ctx)
}

func (r *Request) errOtherName(where, name string) error {
	return exit.With(exit.BadStorage, fmt.Sprintf("%s holds lockspace %q, not %q", where, name, r.Create))
}

// createOnDisks looks for the lockspace first, since a minority of its disks may be
// missing or hung. Formatting refuses while even one of them is left.
func (r *Request) createOnDisks(ctx context.Context) (Opened, error) {
	o, err := r.openNamed(ctx)
	if !errors.Is(err, lease.ErrNotLockspace) || r.UUID != "" {
		return o, err
	}
	o.Close()
	// In one order, so that of hosts that race for new files one gets them all.
	disks, err := NewDisks(slices.Sorted(slices.Values(r.Sources.Paths))...)
	if err = cmp.Or(err, r.checkNewHostID(), r.Join.Check(r.Options)); err != nil {
		return Opened{}, err
	}
	_, formatErr := disks.Format(ctx, r.Create, r.Format)
	if errors.Is(formatErr, os.ErrExist) || errors.Is(formatErr, lease.ErrRefused) {
		time.Sleep(formatLag)
	} else if formatErr != nil {
		return Opened{}, formatErr
	}
	o = Opened{}
	err = awaitFormatting(ctx, formatErr, func() (err error) {
		o.Close()
		o, err = r.openNamed(ctx)
		return err
	})
	if err != nil {
		err = errors.Join(formatErr, err)
	}
	return o, err
}

// openNamed is open for storage that must have the lockspace of --create.
func (r *Request) openNamed(ctx context.Context) (Opened, error) {
	o, err := r.open(ctx)
	if err == nil && !o.has(r.Create) {
		info := o.lockspaces[0].Lockspace.Info()
		err = r.errOtherName(info.Path, info.Name)
	}
	return o, err
}

// checkNewHostID refuses an ID that a new lockspace would not have.
func (r *Request) checkNewHostID() error {
	return r.checkHostID(cmp.Or(r.Format.Hosts, lease.DefaultHosts))
}

func (r *Request) createFile(ctx context.Context, path string) (Opened, error) {
	if err := r.checkNewHostID(); err != nil {
		return Opened{}, err
	}
	ls, host, err := lease.Create(ctx, path, r.Create, r.Format, r.Options, r.Join)
	if err != nil {
		return Opened{}, err
	}
	Disks{{path, true}}.Announce(ls.Info())
	return Opened{lockspaces: []fs.Lockspace{{Lockspace: ls, Join: r.joinOptions(ls), Host: host}}}, nil
}

func (r *Request) createInDirectory(ctx context.Context) (o Opened, err error) {
	if o, err = r.discover(ctx); err != nil || o.has(r.Create) {
		return o, err
	}
	made, err := r.makeLockspace(ctx, o.storage, r.Create)
	if errors.Is(err, os.ErrExist) {
		// Another host has just made it, or else the file holds something else.
		o.lockspaces, err = r.admitAll(o.storage)
		if err == nil && !o.has(r.Create) {
			err = fmt.Errorf("%s: %w: the file for lockspace %q is there, and holds something else", r.Sources.Paths[0], lease.ErrRefused, r.Create)
		}
	} else if err == nil {
		Disks{{made.Lockspace.Info().Path, true}}.Announce(made.Lockspace.Info())
		o.lockspaces = append(o.lockspaces, made)
	}
	return o, err
}

// makeLockspace makes one in the storage's directory, for --create and for mkdir.
func (r *Request) makeLockspace(ctx context.Context, storage *lease.Storage, name string) (fs.Lockspace, error) {
	path, err := storage.PathFor(name)
	if err == nil {
		_, err = needsNewFile(path)
	}
	if err = cmp.Or(err, r.checkNewHostID()); err != nil {
		return fs.Lockspace{}, err
	}
	ls, host, err := storage.Create(ctx, name, r.Format, r.Join)
	if err != nil {
		return fs.Lockspace{}, err
	}
	return fs.Lockspace{Lockspace: ls, Join: r.joinOptions(ls), Host: host}, nil
}

// formatLag is the time given to other hosts that found the same storage blank,
// and are formatting it too. The last of them decides its UUID.
const formatLag = time.Second

// formatPatience is how long one of them may take, once it is seen to have begun.
const formatPatience = 30 * time.Second

func (r *Request) openOrFormat(ctx context.Context, path string) (*lease.Lockspace, error) {
	ls, err := lease.Open(path, r.Options)
	if !errors.Is(err, lease.ErrNotLockspace) || r.UUID != "" {
		return ls, err
	}
	// Nothing may be written for a mount that is bound to be refused.
	if err := cmp.Or(r.checkNewHostID(), r.Join.Check(r.Options)); err != nil {
		return nil, err
	}
	_, formatErr := Disks{{Path: path}}.Format(ctx, r.Create, r.Format)
	if formatErr == nil || errors.Is(formatErr, lease.ErrRefused) {
		time.Sleep(formatLag)
	}
	err = awaitFormatting(ctx, formatErr, func() (err error) {
		ls, err = lease.Open(path, r.Options)
		return err
	})
	if err != nil {
		return nil, cmp.Or(formatErr, err)
	}
	return ls, nil
}

// awaitFormatting tries to open for as long as another host may be at work. ours is how our own formatting ended.
func awaitFormatting(ctx context.Context, ours error, open func() error) error {
	for until := time.Now().Add(formatPatience); ; time.Sleep(formatLag) {
		err := open()
		// If ours has been blanked again, a slower host is in the middle of its own.
		underWay := errors.Is(err, lease.ErrUnfinished) || ours == nil && errors.Is(err, lease.ErrNotLockspace)
		if !underWay || time.Now().After(until) || ctx.Err() != nil {
			return err
		}
	}
}

// makeMountpoint makes the directories that are missing. undo removes just those.
func makeMountpoint(path string) (undo func(), err error) {
	var missing []string
	for dir := filepath.Clean(path); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Lstat(dir); !errors.Is(err, os.ErrNotExist) {
			break
		}
		missing = append(missing, dir)
	}
	if len(missing) > 0 {
		err = os.MkdirAll(path, 0o755)
	}
	return func() {
		for _, dir := range missing {
			_ = os.Remove(dir) // someone else may have begun to use it
		}
	}, err
}
