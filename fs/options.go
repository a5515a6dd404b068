package fs

import (
	"cmp"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/session"
)

// Lockspace is a lockspace to serve. Its fields are:
//   - Lockspace, a [*lease.Lockspace].
//   - Storage, a string that says where it is, for people to read, if its Info does not.
//   - Join, the [*lease.JoinOptions] with which to join it, or nil to only browse.
//   - Host, a [*lease.Host] if it is joined already, with those options. Mount takes it over.
type Lockspace = session.Config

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

// Discovery has a mount follow its storage, so that lockspaces come and go. Its fields are:
//   - Storage, the [*lease.Storage] that the mount's lockspaces came from.
//   - Admit, a func(*lease.Lockspace) (Lockspace, bool). It says how to serve a lockspace that
//     appears, or with false to leave it out. A mount that joins nothing at first only ever browses.
//   - Create, a func(ctx context.Context, name string) (Lockspace, error). If set, it serves
//     mkdir at the top, through [lease.Storage.Create].
type Discovery = session.Discovery

func (o Options) owner() caller.Owner {
	owner := caller.Owner{UID: uint32(os.Geteuid()), GID: uint32(os.Getegid())}
	if o.Group != nil {
		owner.Grouped, owner.GID = true, *o.Group
	}
	return owner
}

func (o Options) source(lockspaces []Lockspace) string {
	var paths []string
	for _, c := range lockspaces {
		paths = append(paths, session.Where(c))
	}
	if o.Discovery != nil {
		paths = []string{o.Discovery.Storage.String()}
	}
	return fmt.Sprintf("%.1000s", cmp.Or(o.Source, strings.Join(paths, ","), "leasefs")) // the kernel takes a page
}
