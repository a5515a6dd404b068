package fs

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strings"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/fuseops"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/session"
)

// Lockspace is a lockspace to serve. Its fields are:
//   - Lockspace, a [*lease.Lockspace].
//   - Storage, a string that says where it is, for people to read, if its Info does not.
//   - Join, the [*lease.JoinOptions] with which to join it, or nil to only browse.
//     The mount sets their Fence and StopOrphans.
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
		disks := c.Lockspace.Disks()
		if len(disks) == 0 {
			paths = append(paths, session.Where(c))
		}
		for _, d := range disks {
			paths = append(paths, d.Path)
		}
	}
	if o.Discovery != nil {
		paths = []string{o.Discovery.Storage.String()}
	}
	return fmt.Sprintf("%.1000s", cmp.Or(o.Source, strings.Join(paths, ","), "leasefs")) // the kernel takes a page
}

// Server is a mount.
type Server struct {
	spaces *session.Spaces
	done   chan struct{}
	err    error
}

// Mount serves the lockspaces at an empty directory, and returns once leases can
// be taken. The context limits only that wait. A lockspace that is damaged or
// unsupported is shown as failed, unless no other can be joined. The lockspaces
// stay the caller's to close, after [Server.Wait].
func Mount(ctx context.Context, mountpoint string, lockspaces []Lockspace, o Options) (*Server, error) {
	o.Logger = cmp.Or(o.Logger, slog.New(slog.DiscardHandler))
	conn, machine, err := attach(ctx, mountpoint, lockspaces, o)
	if err != nil {
		for _, l := range lockspaces {
			if l.Host != nil {
				err = errors.Join(err, l.Host.Leave())
			}
		}
		return nil, err
	}
	mount := session.Mount{Log: o.Logger, Owner: o.owner(), Conn: conn, Device: conn.Device}
	if machine != nil {
		machine.Mounted(conn.Device, conn.Go)
		mount.Fence = machine
	}
	s := &Server{spaces: session.New(mount, lockspaces, *cmp.Or(o.Discovery, &Discovery{})), done: make(chan struct{})}
	joined := s.spaces.Start()
	ops := fuseops.Serve(conn, s.spaces, mount.Owner, o.Logger)
	go func() {
		defer close(s.done)
		s.err = errors.Join(s.spaces.Run(), machine.Close(), conn.Detach())
		ops.Close(s.err)
	}()
	defer context.AfterFunc(ctx, func() { s.spaces.Stop(context.Cause(ctx)) })()
	if err := joined(); err != nil {
		s.Stop()
		<-s.done
		return nil, err
	}
	return s, nil
}

// attach mounts, with a fence unless the mount joins nothing.
func attach(ctx context.Context, mountpoint string, lockspaces []Lockspace, o Options) (conn *fuseconn.Conn, machine *fence.Machine, err error) {
	joins, err := session.Check(lockspaces)
	if err != nil {
		return nil, nil, err
	}
	path, release, err := mounts.Claim(mountpoint)
	defer release()
	if err == nil && joins {
		machine, err = openFence(ctx, lockspaces, o)
	}
	if err != nil {
		return nil, nil, err
	}
	if conn, err = fuseconn.Mount(o.source(lockspaces), path, !joins); err != nil {
		return nil, nil, errors.Join(err, machine.Close())
	}
	return conn, machine, nil
}

func openFence(ctx context.Context, lockspaces []Lockspace, o Options) (*fence.Machine, error) {
	if err := mounts.CheckNoTimeout(); err != nil {
		return nil, err
	}
	machine, err := fence.Open(o.Logger, guard.Log(o.GuardLog))
	if err != nil || o.Watchdog == "" {
		return machine, err
	}
	var joining []fence.Lockspace
	progress := func(message string) { o.Logger.Info(message) }
	for i, c := range lockspaces {
		if c.Join == nil || c.Lockspace.CheckJoin(*c.Join) != nil {
			continue
		}
		if joining = append(joining, session.ForFence(c, i, o.Logger)); c.Join.Progress != nil {
			progress = c.Join.Progress
		}
	}
	return machine, machine.Arm(ctx, o.Watchdog, len(lockspaces), joining, progress)
}

// CheckMountpoint returns the error that Mount would give for the mountpoint.
// Like Mount, it first takes away a leasefs mount whose daemon has died.
func CheckMountpoint(mountpoint string) error {
	_, release, err := mounts.Claim(mountpoint)
	release()
	return err
}

// Stop begins to unmount: it stops any holders, and then leaves. It returns at once.
func (s *Server) Stop() { s.spaces.Stop(nil) }

// Wait returns once the mount has gone, by whatever means. After an error, a
// host may not have left: its leases and its ID are free once it is seen dead.
func (s *Server) Wait() error {
	<-s.done
	return s.err
}

// Metrics returns the mount's metrics in Prometheus's text format. It does no
// I/O, so it answers whatever the storage does.
func (s *Server) Metrics() []byte { return s.spaces.Metrics() }
