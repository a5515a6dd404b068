package session

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

// acquirer gets a lease from the engine.
type acquirer func(context.Context, *lease.Host, lease.AcquireOptions) (*lease.Lease, error)

// take gets the lease for a file that has none.
func (f *File) take(ctx context.Context, t caller.Thread, m Mode, wait bool) (Receipt, error) {
	return f.takeWith(ctx, t, m, func(ctx context.Context, host *lease.Host, o lease.AcquireOptions) (*lease.Lease, error) {
		if o.NoWait = !wait; o.NoWait {
			f.space.releases.settle(f.Name)
		}
		return host.Acquire(ctx, f.Resource(), o)
	})
}

// takeWith is the one way to a grant: check the caller, acquire, and admit.
func (f *File) takeWith(ctx context.Context, t caller.Thread, m Mode, acquire acquirer) (receipt Receipt, err error) {
	began, waited := time.Now(), false
	err = f.space.withSession(ctx, func(ctx context.Context, s *session) error {
		c, err := f.identify(t)
		if err != nil {
			return err
		}
		enter, err := s.guard.Prepare(fence.Taker{Process: c, Name: f.Name, Inode: f.Inode, Flags: f.Flags, Opened: f.opened})
		if err != nil {
			return err
		}
		g := &grant{host: s.host, taker: c.Process, inode: f.Inode, state: pending, mode: m}
		ctx, refuse := context.WithCancelCause(ctx)
		defer refuse(nil)
		l, err := acquire(ctx, s.host, lease.AcquireOptions{
			Shared: m == Shared, PID: c.PID, Command: c.Command,
			Requested: func(force bool) { s.requested(g, force) },
			Waiting: func() {
				f.waiting.Store(true)
				waited = true
				if err := f.space.waiters.add(f.Name, &g.taker); err != nil {
					refuse(err)
				}
			},
		})
		if waited {
			f.space.waiters.remove(f.Name, &g.taker)
		}
		if err != nil {
			return err
		}
		if err := s.admit(g, l, enter); err != nil {
			return errors.Join(err, l.Release())
		}
		f.holding.Store(&holding{g, s})
		receipt = func() { s.answered(g) }
		if s.log.Enabled(ctx, slog.LevelDebug) {
			s.log.Debug("granted", "name", f.Name, "pid", c.PID, "command", c.Command, "token", l.Token(), "waited", waited)
		}
		return nil
	})
	f.space.count(m, began, waited, err)
	return receipt, err
}

// identify returns the caller, if it may take the lease, under the name to show for it.
func (f *File) identify(t caller.Thread) (caller.Process, error) {
	c, err := t.Identify()
	if err == nil && !f.Writable() && !f.space.mount.Owner.LetsWrite(t) {
		err = ErrDenied
	}
	if command := f.command.Load(); command != nil {
		c.Command = *command
	}
	return c, err
}
