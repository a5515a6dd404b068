package fs

import (
	"cmp"
	"context"
	"errors"
	"log/slog"

	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/fence/guard"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/fs/internal/fuseops"
	"github.com/leasefs/leasefs/fs/internal/mounts"
	"github.com/leasefs/leasefs/fs/internal/session"
)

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
	mount := session.Mount{Log: o.Logger, Owner: o.owner(), Conn: conn}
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
	if err := fuseconn.CheckNoTimeout(); err != nil {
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
