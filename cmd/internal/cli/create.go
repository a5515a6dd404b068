package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// openOrCreate is open for --create.
func (m *mountFlags) openOrCreate(ctx context.Context) (o opened, err error) {
	path := m.storage[0]
	// An error here only skips this check.
	file, _ := filepath.Abs(path)
	if mountpoint, _ := filepath.Abs(m.mountpoint); within(file, mountpoint) {
		return o, usage(fmt.Sprintf("%s is inside the mountpoint %s, which must be empty", path, m.mountpoint))
	}
	missing, err := needsNewFile(path)
	if err != nil {
		return o, err
	}
	if missing && m.uuid != "" {
		return o, failure{exitBadStorage, fmt.Sprintf("%s does not exist, and a new lockspace would not have UUID %s", path, m.uuid)}
	}
	undo, err := makeMountpoint(m.mountpoint)
	defer func() {
		if err != nil {
			undo()
		}
	}()
	if err = cmp.Or(err, fs.CheckMountpoint(m.mountpoint)); err != nil {
		return o, err
	}
	if isDirectory(path) {
		return m.createInDirectory(ctx)
	}
	if missing {
		if o, err = m.createFile(ctx, path); !errors.Is(err, os.ErrExist) {
			return o, err
		}
	}
	ls, err := m.openOrFormat(ctx, path)
	if err != nil {
		return o, err
	}
	name := ls.Info().Name
	if err := ls.Close(); err != nil || name != m.create {
		return o, cmp.Or(err, error(failure{exitBadStorage, fmt.Sprintf("%s holds lockspace %q, not %q", path, name, m.create)}))
	}
	return m.open(ctx)
}

// checkNewHostID refuses an ID that a new lockspace would not have.
func (m *mountFlags) checkNewHostID() error {
	return m.checkHostID(cmp.Or(m.format.Hosts, lease.DefaultHosts))
}

func (m *mountFlags) createFile(ctx context.Context, path string) (opened, error) {
	if err := m.checkNewHostID(); err != nil {
		return opened{}, err
	}
	ls, host, err := lease.Create(ctx, path, m.create, m.format, m.options, m.join)
	if err != nil {
		return opened{}, err
	}
	announceFormat(path, m.create, true)
	return opened{lockspaces: []fs.Lockspace{{Lockspace: ls, Join: &m.join, Host: host}}}, nil
}

func (m *mountFlags) createInDirectory(ctx context.Context) (o opened, err error) {
	if o.storage, err = m.discover(ctx); err != nil {
		return o, err
	}
	if o.lockspaces, err = m.admitAll(o.storage); err != nil || m.uuid != "" {
		return o, cmp.Or(err, m.checkFound(o))
	}
	if o.has(m.create) {
		return o, nil
	}
	made, err := m.makeLockspace(ctx, o.storage, m.create)
	if errors.Is(err, os.ErrExist) {
		// Another host has just made it, or else the file holds something else.
		o.lockspaces, err = m.admitAll(o.storage)
		if err == nil && !o.has(m.create) {
			err = fmt.Errorf("%s: %w: the file for lockspace %q is there, and holds something else", m.storage[0], lease.ErrRefused, m.create)
		}
	} else if err == nil {
		announceFormat(made.Lockspace.Info().Path, m.create, true)
		o.lockspaces = append(o.lockspaces, made)
	}
	return o, err
}

// makeLockspace makes one in the storage's directory, for --create and for mkdir.
func (m *mountFlags) makeLockspace(ctx context.Context, storage *lease.Storage, name string) (fs.Lockspace, error) {
	path, err := storage.PathFor(name)
	if err == nil {
		_, err = needsNewFile(path)
	}
	if err = cmp.Or(err, m.checkNewHostID()); err != nil {
		return fs.Lockspace{}, err
	}
	ls, host, err := storage.Create(ctx, name, m.format, m.join)
	return fs.Lockspace{Lockspace: ls, Join: &m.join, Host: host}, err
}

// formatLag is the time given to other hosts that found the same storage blank,
// and are formatting it too. The last of them decides its UUID.
const formatLag = time.Second

// formatPatience is how long one of them may take, once it is seen to have begun.
const formatPatience = 30 * time.Second

func (m *mountFlags) openOrFormat(ctx context.Context, path string) (*lease.Lockspace, error) {
	ls, err := lease.Open(path, m.options)
	if !errors.Is(err, lease.ErrNotLockspace) || m.uuid != "" {
		return ls, err
	}
	// Nothing may be written for a mount that is bound to be refused.
	if err := cmp.Or(m.checkNewHostID(), m.join.Check(m.options)); err != nil {
		return nil, err
	}
	_, formatErr := lease.Format(ctx, path, m.create, m.format)
	if formatErr == nil {
		announceFormat(path, m.create, false)
	}
	if formatErr == nil || errors.Is(formatErr, lease.ErrRefused) {
		time.Sleep(formatLag)
	}
	ls, err = lease.Open(path, m.options)
	// If ours has been blanked again, a slower host is in the middle of its formatting.
	for until := time.Now().Add(formatPatience); formatErr == nil && errors.Is(err, lease.ErrNotLockspace) && time.Now().Before(until) && ctx.Err() == nil; {
		time.Sleep(formatLag)
		ls, err = lease.Open(path, m.options)
	}
	if err != nil {
		return nil, cmp.Or(formatErr, err)
	}
	return ls, nil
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
