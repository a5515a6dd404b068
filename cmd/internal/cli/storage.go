package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"path/filepath"
	"time"

	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// mount returns a server, and the lockspaces to close after it.
func (m *mountFlags) mount(ctx context.Context, log *slog.Logger) (*fs.Server, []fs.Lockspace, error) {
	for again := m.create != ""; ; again = false {
		lockspaces, err := m.openLockspaces(ctx)
		if err != nil {
			return nil, lockspaces, err
		}
		server, err := fs.Mount(ctx, m.mountpoint, lockspaces, fs.Options{Group: m.group, Watchdog: m.watchdog, Logger: log})
		if !again || !errors.Is(err, lease.ErrNotLockspace) {
			return server, lockspaces, err
		}
		closeAll(lockspaces) // another --create formatted it under us
	}
}

func closeAll(lockspaces []fs.Lockspace) {
	for _, l := range lockspaces {
		l.Lockspace.Close()
	}
}

// openLockspaces returns what it has opened, even with an error.
func (m *mountFlags) openLockspaces(ctx context.Context) ([]fs.Lockspace, error) {
	if m.create != "" {
		return m.createLockspace(ctx)
	}
	var opened []fs.Lockspace
	for _, path := range m.storage {
		ls, err := lease.Open(path, m.open)
		switch {
		case errors.Is(err, os.ErrNotExist):
			return opened, fmt.Errorf("%s: %w: it does not exist; is the storage attached, or the share mounted?", path, lease.ErrNotLockspace)
		case errors.Is(err, lease.ErrNotLockspace):
			return opened, fmt.Errorf("%w; check the path, or format it with leasefs init", err)
		case err != nil:
			return opened, err
		}
		l, err := m.admit(path, ls)
		if opened = append(opened, l); err != nil {
			return opened, err
		}
	}
	return opened, nil
}

// admit checks that a lockspace is the one that was meant, and decides whether to join it.
func (m *mountFlags) admit(path string, ls *lease.Lockspace) (fs.Lockspace, error) {
	info := ls.Info()
	l := fs.Lockspace{Lockspace: ls, Storage: path, Join: &m.join}
	if abs, err := filepath.Abs(path); err == nil {
		l.Storage = abs
	}
	switch {
	case m.create != "" && info.Name != m.create:
		return l, failure{exitBadStorage, fmt.Sprintf("%s holds lockspace %q, not %q", path, info.Name, m.create)}
	case m.uuid != "" && info.UUID != m.uuid:
		return l, failure{exitBadStorage, fmt.Sprintf("%s holds lockspace %q with UUID %s, not %s", path, info.Name, cmp.Or(info.UUID, "none"), m.uuid)}
	case m.open.ReadOnly:
		l.Join = nil
	case info.UUID == "" && !m.hostIDSet:
		l.Join = nil
		say(fmt.Sprintf("only browsing lockspace %q: leasefs did not make it, so joining needs a --host-id from its owner", info.Name))
	}
	return l, m.checkHostID(info.Hosts)
}

func (m *mountFlags) checkHostID(limit int) error {
	if m.hostIDSet && (m.join.HostID < 1 || m.join.HostID > limit) {
		return usage(fmt.Sprintf("--host-id is %d; the lockspace allows 1 to %d", m.join.HostID, limit))
	}
	return nil
}

func (m *mountFlags) createLockspace(ctx context.Context) (opened []fs.Lockspace, err error) {
	path := m.storage[0]
	// An error here only skips this check.
	file, _ := filepath.Abs(path)
	if mountpoint, _ := filepath.Abs(m.mountpoint); within(file, mountpoint) {
		return nil, usage(fmt.Sprintf("%s is inside the mountpoint %s, which must be empty", path, m.mountpoint))
	}
	missing, err := needsNewFile(path)
	if err != nil {
		return nil, err
	}
	if missing && m.uuid != "" {
		return nil, failure{exitBadStorage, fmt.Sprintf("%s does not exist, and a new lockspace would not have UUID %s", path, m.uuid)}
	}
	undo, err := makeMountpoint(m.mountpoint)
	defer func() {
		if err != nil {
			undo()
		}
	}()
	if err = cmp.Or(err, fs.CheckMountpoint(m.mountpoint)); err != nil {
		return nil, err
	}
	if missing {
		if opened, err = m.createFile(ctx, path); !errors.Is(err, os.ErrExist) {
			return opened, err
		}
	}
	ls, err := m.openOrFormat(ctx, path)
	if err != nil {
		return nil, err
	}
	l, err := m.admit(path, ls)
	return []fs.Lockspace{l}, err
}

func (m *mountFlags) createFile(ctx context.Context, path string) ([]fs.Lockspace, error) {
	if err := m.checkHostID(cmp.Or(m.format.Hosts, lease.DefaultHosts)); err != nil {
		return nil, err
	}
	ls, host, err := lease.Create(ctx, path, m.create, m.format, m.open, m.join)
	if err != nil {
		return nil, err
	}
	announceFormat(path, m.create, true)
	l, err := m.admit(path, ls)
	l.Host = host
	return []fs.Lockspace{l}, err
}

// formatLag is the time given to other hosts that found the same storage blank,
// and are formatting it too. The last of them decides its UUID.
const formatLag = time.Second

func (m *mountFlags) openOrFormat(ctx context.Context, path string) (*lease.Lockspace, error) {
	ls, err := lease.Open(path, m.open)
	if !errors.Is(err, lease.ErrNotLockspace) || m.uuid != "" {
		return ls, err
	}
	// Nothing may be written for a mount that is bound to be refused.
	if err := cmp.Or(m.checkHostID(cmp.Or(m.format.Hosts, lease.DefaultHosts)), m.join.Check(m.open)); err != nil {
		return nil, err
	}
	_, formatErr := lease.Format(ctx, path, m.create, m.format)
	if formatErr == nil {
		announceFormat(path, m.create, false)
	}
	if formatErr == nil || errors.Is(formatErr, lease.ErrRefused) {
		time.Sleep(formatLag)
	}
	if ls, err = lease.Open(path, m.open); err != nil {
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
