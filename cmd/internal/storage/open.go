package storage

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
)

// Request says what storage a mount is to serve, and as which host.
type Request struct {
	Mountpoint string
	Sources    lease.Sources
	Create     string // a lockspace to make first, if it is missing
	UUID       string // of the only lockspace to serve
	Format     lease.FormatOptions
	Options    lease.Options
	Join       lease.JoinOptions
	HostIDSet  bool           // Join.HostID was given, if only as 0
	HostIDs    map[string]int // by lockspace, in place of that; 0 for none
}

// Opened is what a mount serves at first.
type Opened struct {
	storage    *lease.Storage // nil for a file that --create has just made
	lockspaces []fs.Lockspace
}

func (o Opened) has(name string) bool {
	return slices.ContainsFunc(o.lockspaces, func(l fs.Lockspace) bool { return l.Lockspace.Info().Name == name })
}

// Close closes the lockspaces and their storage.
func (o Opened) Close() {
	for _, l := range o.lockspaces {
		l.Lockspace.Close()
	}
	if o.storage != nil {
		o.storage.Close()
	}
}

// open returns what it has opened, even with an error.
func (r *Request) open(ctx context.Context) (o Opened, err error) {
	if o, err = r.discover(ctx); err != nil {
		return o, err
	}
	return o, r.checkFound(o)
}

// discover is open for storage that may have nothing to serve yet.
func (r *Request) discover(ctx context.Context) (o Opened, err error) {
	o.storage, err = lease.Discover(ctx, r.Sources, r.Options)
	if missing, ok := errors.AsType[*os.PathError](err); ok && errors.Is(missing, os.ErrNotExist) {
		err = errMissing(missing.Path)
	} else if err == nil {
		o.lockspaces, err = r.admitAll(o.storage)
	}
	return o, err
}

// admit decides whether to serve a lockspace, and whether to join it.
func (r *Request) admit(ls *lease.Lockspace) (fs.Lockspace, bool) {
	info, join := ls.Info(), r.joinOptions(ls)
	l := fs.Lockspace{Lockspace: ls}
	join.HostID = cmp.Or(r.HostIDs[info.Name], join.HostID)
	// One that cannot be opened does not tell who made it. Its problem is what to report.
	unreadable := info.Hosts == 0 && (errors.Is(info.Problem, lease.ErrDamaged) || errors.Is(info.Problem, lease.ErrUnsupported))
	if !r.Options.ReadOnly && (info.UUID != "" || join.HostID != 0 || unreadable) {
		l.Join = join
	}
	return l, r.UUID == "" || info.UUID == r.UUID
}

// joinOptions spell out the lockspace's own fence timeout, since a watchdog is set before the join.
func (r *Request) joinOptions(ls *lease.Lockspace) *lease.JoinOptions {
	join := r.Join
	join.FenceTimeout = cmp.Or(join.FenceTimeout, ls.Info().FenceTimeout, min(time.Minute, cmp.Or(r.Options.SanlockWatchdogTimeout, time.Minute)))
	return &join
}

// admitAll is admit for the lockspaces found at first, where someone is there to be told.
func (r *Request) admitAll(storage *lease.Storage) (admitted []fs.Lockspace, err error) {
	for _, ls := range storage.Lockspaces() {
		l, ok := r.admit(ls)
		info := ls.Info()
		switch {
		case !ok:
			continue
		case l.Join != nil && info.Hosts != 0 && r.HostIDs[info.Name] == 0:
			if err := r.checkHostID(info.Hosts); err != nil {
				return nil, err
			}
		case l.Join == nil && !r.Options.ReadOnly && info.Problem != nil:
			plain.Say(fmt.Sprintf("only browsing lockspace %q: %s", info.Name, lease.Printable(info.Problem.Error())))
		case l.Join == nil && !r.Options.ReadOnly:
			plain.Say(fmt.Sprintf("only browsing lockspace %q: leasefs did not make it, so joining needs a --host-id from its owner", info.Name))
		}
		admitted = append(admitted, l)
	}
	return admitted, nil
}

func (r *Request) checkHostID(limit int) error {
	if r.HostIDSet && (r.Join.HostID < 1 || r.Join.HostID > limit) {
		return exit.Usage(fmt.Sprintf("--host-id is %d; the lockspace allows 1 to %d", r.Join.HostID, limit))
	}
	return nil
}

// checkFound says why there is nothing to serve. An empty directory is refused
// too: it may be where a share belongs.
func (r *Request) checkFound(o Opened) error {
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
		return exit.With(exit.BadStorage, fmt.Sprintf("%s holds %s, not %s", o.storage, strings.Join(others, " and "), r.UUID))
	}
	path := r.Sources.Paths[0] // -s and -r always give a lockspace
	if IsDirectory(path) {
		return fmt.Errorf("%s: %w: no file there has one; check that the share is mounted, or make one with leasefs init", path, lease.ErrNotLockspace)
	}
	ls, err := lease.Open(path, lease.Options{ReadOnly: true, IOTimeout: r.Options.IOTimeout})
	if err == nil {
		ls.Close()
		err = fmt.Errorf("%s: %w: its name is %q, which marks one that was removed", path, lease.ErrNotLockspace, ls.Info().Name)
	}
	if errors.Is(err, lease.ErrNotLockspace) {
		err = fmt.Errorf("%w; check the path, or format it with leasefs init", err)
	}
	return err
}

// Mount returns a server, and what to close after it.
func (r *Request) Mount(ctx context.Context, options fs.Options) (*fs.Server, Opened, error) {
	open := r.open
	if r.Create != "" {
		open = r.openOrCreate
	}
	for again := r.Create != ""; ; again = false {
		o, err := open(ctx)
		var server *fs.Server
		if err == nil {
			options.Discovery = r.discovery(o.storage)
			server, err = fs.Mount(ctx, r.Mountpoint, o.lockspaces, options)
		}
		if err == nil {
			return server, o, nil
		}
		// Another --create may have formatted it under us.
		if o.Close(); !again || !errors.Is(err, lease.ErrNotLockspace) {
			return nil, Opened{}, err
		}
	}
}

func (r *Request) discovery(storage *lease.Storage) *fs.Discovery {
	if storage == nil {
		return nil
	}
	d := &fs.Discovery{Storage: storage, Admit: r.admit}
	if r.UUID == "" {
		d.Create = func(ctx context.Context, name string) (fs.Lockspace, error) {
			return r.makeLockspace(ctx, storage, name)
		}
	}
	return d
}
