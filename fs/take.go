package fs

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/lease"
)

// acquirer gets a lease from the engine.
type acquirer func(context.Context, *lease.Host, lease.AcquireOptions) (*lease.Lease, error)

// take gets the lease for a handle that has none.
func (f *fileSystem) take(ctx context.Context, in *fuse.InHeader, h *handle, m mode, wait bool) error {
	return f.takeWith(ctx, in, h, m, func(ctx context.Context, host *lease.Host, o lease.AcquireOptions) (*lease.Lease, error) {
		if o.NoWait = !wait; o.NoWait {
			h.node.space.settle(h.node.name)
		}
		return host.Acquire(ctx, h.resource, o)
	})
}

func (f *fileSystem) takeWith(ctx context.Context, in *fuse.InHeader, h *handle, m mode, acquire acquirer) error {
	s, began, waited := h.node.space, time.Now(), false
	err := s.withSession(ctx, func(ctx context.Context, session *session) error {
		c, err := threadOf(in).Identify()
		if err != nil {
			return err
		}
		if !h.writable() && !f.mayWrite(c) {
			return errDenied
		}
		if err := holders.Stoppable(c.PID, c.TID); err != nil {
			return unstoppable(c, err)
		}
		c.Command = h.commandOf(c)
		hold := &hold{session: session, taker: c.Process, inode: h.node.id, shared: m == sharedMode}
		mark := f.marker(c, h)
		ctx, refuse := context.WithCancelCause(ctx)
		defer refuse(nil)
		l, err := acquire(ctx, session.host, lease.AcquireOptions{
			Shared: hold.shared, PID: c.PID, Command: c.Command,
			Requested: hold.requested,
			Waiting: func() {
				h.waiting.Store(true)
				waited = true
				if err := s.waiters.add(h.node.name, &hold.taker); err != nil {
					refuse(err)
				}
			},
		})
		if waited {
			s.waiters.remove(h.node.name, &hold.taker)
		}
		if err != nil {
			return err
		}
		hold.lease, hold.resource = l, l.Resource()
		how := holders.Hold{
			File: holders.File{Device: f.conn.Device, Inode: h.node.id}, Name: holders.NameOf(h.node.name),
			Access: h.flags & syscall.O_ACCMODE, UID: c.UID,
		}
		if err := session.board.Lineage().Grant(&how, c.Process, c.TID, h.opened.Load()); err != nil {
			return errors.Join(unstoppable(c, err), l.Release())
		}
		hold.tag, how.Marked = how.Tag, mark(true)
		if err := session.grant(hold, how); err != nil {
			mark(false)
			return errors.Join(err, l.Release())
		}
		h.hold.Store(hold)
		f.conn.Request(in).AfterReply = hold.answered
		if s.log.Enabled(ctx, slog.LevelDebug) {
			s.log.Debug("granted", "name", h.node.name, "pid", c.PID, "command", c.Command, "token", l.Token(), "waited", waited)
		}
		return nil
	})
	s.tally.count(m, time.Since(began), waited, err)
	return err
}

func unstoppable(c caller.Process, why error) error {
	return fmt.Errorf("process %d could not be stopped if the lease were lost: %v", c.PID, why)
}

// descriptor looks for the handle in the caller's flock call.
func (f *fileSystem) descriptor(c caller.Process, h *handle) holders.Descriptor {
	return holders.FindDescriptor(c.PID, c.TID, f.conn.Device, h.node.id)
}

// descriptorMemory is long enough for a ballot.
const descriptorMemory = 10 * time.Millisecond

// marker returns a function that makes a descriptor's flags show whether it holds,
// and reports whether they do. The search for the descriptor runs beside the ballot.
func (f *fileSystem) marker(c caller.Process, h *handle) func(holding bool) bool {
	if h.opened.Load() == nil {
		return func(holding bool) bool { return holders.Holding(h.flags) == holding } // there is no descriptor yet
	}
	find := func() holders.Descriptor { return f.descriptor(c, h) }
	early, began := sync.OnceValue(find), time.Now()
	f.conn.Go(func() { early() })
	return func(holding bool) bool {
		// The early search fails if the thread was slow to go to sleep, and after a
		// wait its number may stand for another file.
		return time.Since(began) < descriptorMemory && early().Mark(holding, c.UID == 0) || find().Mark(holding, c.UID == 0)
	}
}
