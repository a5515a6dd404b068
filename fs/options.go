package fs

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/lease"
)

// Lockspace is a lockspace to serve.
type Lockspace struct {
	Lockspace *lease.Lockspace
	// Storage says where it is, for people to read, if its Info does not.
	Storage string
	// Join says how to join it, and is nil to only browse.
	Join *lease.JoinOptions
	// Host is set if it is joined already, with those options. Mount takes it over.
	Host *lease.Host
}

// Options say how to mount. The zero value gives the defaults.
type Options struct {
	// Group, if set, is the ID of a group whose members may take leases too.
	Group *uint32
	// Watchdog, if set, is "wdmd" or the path of a watchdog device. The machine is
	// then reset if a holder is about to outlive its lease.
	Watchdog string
	// Source is what the mount table shows. The default is the storage's paths.
	Source string
	// Discovery, if set, keeps the lockspaces up to date.
	Discovery *Discovery
	// Logger must not block: stopping holders waits for it. The default discards.
	Logger   *slog.Logger
	GuardLog GuardLog
}

// Discovery has a mount follow its storage, so that lockspaces come and go.
type Discovery struct {
	// Storage is where the mount's lockspaces came from.
	Storage *lease.Storage
	// Admit says how to serve a lockspace that appears, or with false to leave it
	// out. A mount that joins nothing at first only ever browses.
	Admit func(*lease.Lockspace) (Lockspace, bool)
	// Create, if set, serves mkdir at the top, through [lease.Storage.Create].
	Create func(ctx context.Context, name string) (Lockspace, error)
}

func (d *Discovery) forSession() (inner session.Discovery) {
	if d == nil {
		return inner
	}
	inner.Storage = d.Storage
	inner.Admit = func(ls *lease.Lockspace) (session.Config, bool) {
		l, ok := d.Admit(ls)
		return session.Config(l), ok
	}
	if d.Create != nil {
		inner.Create = func(ctx context.Context, name string) (session.Config, error) {
			l, err := d.Create(ctx, name)
			return session.Config(l), err
		}
	}
	return inner
}

func (o Options) owner() caller.Owner {
	owner := caller.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if o.Group != nil {
		owner.Grouped, owner.GID = true, *o.Group
	}
	return owner
}

func (o Options) source(configs []session.Config) string {
	var paths []string
	for _, c := range configs {
		paths = append(paths, c.Where())
	}
	if o.Discovery != nil {
		paths = []string{o.Discovery.Storage.String()}
	}
	return fmt.Sprintf("%.1000s", cmp.Or(o.Source, strings.Join(paths, ","), "leasefs")) // the kernel takes a page
}
