package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/logs"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// opened is what a mount serves at first.
type opened struct {
	storage    *lease.Storage // nil for a file that --create has just made
	lockspaces []fs.Lockspace
}

func (o opened) has(name string) bool {
	return slices.ContainsFunc(o.lockspaces, func(l fs.Lockspace) bool { return l.Lockspace.Info().Name == name })
}

func (o opened) close() {
	for _, l := range o.lockspaces {
		l.Lockspace.Close()
	}
	if o.storage != nil {
		o.storage.Close()
	}
}

// mount returns a server, and what to close after it.
func (m *mountFlags) mount(ctx context.Context, log *slog.Logger) (*fs.Server, opened, error) {
	open := m.open
	if m.create != "" {
		open = m.openOrCreate
	}
	for again := m.create != ""; ; again = false {
		o, err := open(ctx)
		var server *fs.Server
		if err == nil {
			server, err = fs.Mount(ctx, m.mountpoint, o.lockspaces, fs.Options{
				Group: m.group, Watchdog: m.watchdog, Source: m.source, Discovery: m.discovery(o.storage), Logger: log, GuardLog: logs.ForGuards(m.log),
			})
		}
		if err == nil {
			return server, o, nil
		}
		// Another --create may have formatted it under us.
		if o.close(); !again || !errors.Is(err, lease.ErrNotLockspace) {
			return nil, opened{}, err
		}
	}
}

func (m *mountFlags) discovery(storage *lease.Storage) *fs.Discovery {
	if storage == nil {
		return nil
	}
	d := &fs.Discovery{Storage: storage, Admit: m.admit}
	if m.uuid == "" {
		d.Create = func(ctx context.Context, name string) (fs.Lockspace, error) {
			return m.makeLockspace(ctx, storage, name)
		}
	}
	return d
}

// open returns what it has opened, even with an error.
func (m *mountFlags) open(ctx context.Context) (o opened, err error) {
	if o.storage, err = m.discover(ctx); err != nil {
		return o, err
	}
	if o.lockspaces, err = m.admitAll(o.storage); err != nil {
		return o, err
	}
	return o, m.checkFound(o)
}

func (m *mountFlags) discover(ctx context.Context) (*lease.Storage, error) {
	sources := lease.Sources{Paths: m.storage, Lockspaces: m.areas.lockspaces, Resources: m.areas.resources, Report: m.join.Progress}
	storage, err := lease.Discover(ctx, sources, m.options)
	if missing, ok := errors.AsType[*os.PathError](err); ok && errors.Is(missing, os.ErrNotExist) {
		err = errMissing(missing.Path)
	}
	return storage, err
}

// admit decides whether to serve a lockspace, and whether to join it.
func (m *mountFlags) admit(ls *lease.Lockspace) (fs.Lockspace, bool) {
	info, join := ls.Info(), m.join
	l := fs.Lockspace{Lockspace: ls}
	join.HostID = cmp.Or(m.areas.hostIDs[info.Name], join.HostID)
	// One that cannot be opened does not tell who made it. Its problem is what to report.
	unreadable := info.Hosts == 0 && (errors.Is(info.Problem, lease.ErrDamaged) || errors.Is(info.Problem, lease.ErrUnsupported))
	if !m.options.ReadOnly && (info.UUID != "" || join.HostID != 0 || unreadable) {
		l.Join = &join
	}
	return l, m.uuid == "" || info.UUID == m.uuid
}

// admitAll is admit for the lockspaces found at first, where someone is there to be told.
func (m *mountFlags) admitAll(storage *lease.Storage) (admitted []fs.Lockspace, err error) {
	for _, ls := range storage.Lockspaces() {
		l, ok := m.admit(ls)
		info := ls.Info()
		switch {
		case !ok:
			continue
		case l.Join != nil && info.Hosts != 0 && m.areas.hostIDs[info.Name] == 0:
			if err := m.checkHostID(info.Hosts); err != nil {
				return nil, err
			}
		case l.Join == nil && !m.options.ReadOnly && info.Problem != nil:
			say(fmt.Sprintf("only browsing lockspace %q: %s", info.Name, lease.Printable(info.Problem.Error())))
		case l.Join == nil && !m.options.ReadOnly:
			say(fmt.Sprintf("only browsing lockspace %q: leasefs did not make it, so joining needs a --host-id from its owner", info.Name))
		}
		admitted = append(admitted, l)
	}
	return admitted, nil
}

func (m *mountFlags) checkHostID(limit int) error {
	if m.hostIDSet && (m.join.HostID < 1 || m.join.HostID > limit) {
		return usage(fmt.Sprintf("--host-id is %d; the lockspace allows 1 to %d", m.join.HostID, limit))
	}
	return nil
}

// checkFound says why there is nothing to serve. An empty directory is refused
// too: it may be where a share belongs.
func (m *mountFlags) checkFound(o opened) error {
	if len(o.lockspaces) > 0 {
		return nil
	}
	var others []string
	for _, ls := range o.storage.Lockspaces() {
		info := ls.Info()
		other := fmt.Sprintf("lockspace %q with UUID %s", info.Name, cmp.Or(info.UUID, "none"))
		if info.Problem != nil {
			other += " (" + lease.Printable(info.Problem.Error()) + ")"
		}
		others = append(others, other)
	}
	if len(others) > 0 {
		return failure{exitBadStorage, fmt.Sprintf("%s holds %s, not %s", o.storage, strings.Join(others, " and "), m.uuid)}
	}
	path := m.storage[0] // -s and -r always give a lockspace
	if isDirectory(path) {
		return fmt.Errorf("%s: %w: no file there has one; check that the share is mounted, or make one with leasefs init", path, lease.ErrNotLockspace)
	}
	ls, err := lease.Open(path, lease.Options{ReadOnly: true, IOTimeout: m.options.IOTimeout})
	if err == nil {
		ls.Close()
		err = fmt.Errorf("%s: %w: its name is %q, which marks one that was removed", path, lease.ErrNotLockspace, ls.Info().Name)
	}
	if errors.Is(err, lease.ErrNotLockspace) {
		err = fmt.Errorf("%w; check the path, or format it with leasefs init", err)
	}
	return err
}
