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
	"github.com/leasefs/leasefs/fs/internal/holders"
	"github.com/leasefs/leasefs/fs/internal/proc"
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
		c, err := callerOf(in)
		if err != nil {
			return err
		}
		if !h.writable() && !f.mayWrite(c) {
			return errDenied
		}
		if err := holders.Stoppable(c.PID, c.tid); err != nil {
			return fmt.Errorf("process %d could not be stopped if the lease were lost, since the daemon may not trace or signal it: %v", c.PID, err)
		}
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
		if waited {
			mark = f.marker(c, h) // its number may stand for another file by now
		}
		hold.lease, hold.resource = l, l.Resource()
		how := holders.Hold{Inode: h.node.id, Access: h.flags & syscall.O_ACCMODE, UID: c.Uid, Takers: [2]proc.ID{c.ID}}
		if h.opener.Uid == c.Uid {
			how.Takers[1] = h.opener.ID // "flock 9" takes the lease for its shell
		}
		how.Marked = mark(true)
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

// marker returns a function that makes a descriptor's flags show whether it holds,
// and reports whether they do. The search for the descriptor runs beside the ballot.
func (f *fileSystem) marker(c caller, h *handle) func(holding bool) bool {
	if !h.opened.Load() {
		return func(holding bool) bool { return holders.Holding(h.flags) == holding } // there is no descriptor yet
	}
	find := func() holders.Descriptor { return holders.FindDescriptor(c.PID, c.tid, f.conn.Device, h.node.id) }
	early := sync.OnceValue(find)
	f.conn.Go(func() { early() })
	return func(holding bool) bool {
		// The early search fails if the thread was slow to go to sleep.
		return early().Mark(holding, c.Uid == 0) || find().Mark(holding, c.Uid == 0)
	}
}

// GetLk, like every fcntl lock, is refused. Left to the kernel they would be
// granted on all hosts at once.
func (f *fileSystem) GetLk(<-chan struct{}, *fuse.LkIn, *fuse.LkOut) fuse.Status {
	return fuse.Status(errNoLock)
}

func (f *fileSystem) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	return f.flock(ctx, in, false)
}

// SetLkw gives way to any signal: flock -w needs that, and the kernel restarts
// the call for the others.
func (f *fileSystem) SetLkw(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.flock(f.conn.Request(&in.InHeader).Context, in, true)
}

func (f *fileSystem) flock(ctx context.Context, in *fuse.LkIn, wait bool) fuse.Status {
	h := f.handles.get(in.Fh)
	action := "lock"
	var err error
	switch {
	case in.LkFlags&fuse.FUSE_LK_FLOCK == 0:
		err = errors.New("fcntl and lockf locks are not supported; use flock")
	case h.node.kind != resourceFile:
		err = errors.New("it is not a resource")
	case in.Lk.Typ == syscall.F_UNLCK:
		action, err = "release", f.unlock(ctx, &in.InHeader, h)
	case in.Lk.Typ == syscall.F_RDLCK:
		err = f.lock(ctx, &in.InHeader, h, sharedMode, wait)
	default:
		err = f.lock(ctx, &in.InHeader, h, exclusiveMode, wait)
	}
	if errors.Is(err, lease.ErrNotFound) || h.node.space.retiredBy(err) {
		err = errLookAgain
	}
	return h.node.space.status(err, syscall.ENOLCK, action, h.node.name)
}

// inTurn runs fn when no other call is locking or unlocking the handle.
func (h *handle) inTurn(ctx context.Context, fn func() error) error {
	select {
	case h.locking <- struct{}{}:
	default:
		select {
		case h.locking <- struct{}{}:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	defer func() {
		h.waiting.Store(false)
		<-h.locking
	}()
	return fn()
}

func (f *fileSystem) lock(ctx context.Context, in *fuse.InHeader, h *handle, m mode, wait bool) error {
	if h.hint.Swap(false) && !wait {
		h.node.space.log.Warn(`"flock -n" came after an open for writing, which had already waited for the lease; `+
			`write "9<FILE" or "flock -n FILE COMMAND"`, "name", h.node.name)
	}
	if !wait && h.waiting.Load() && h.hold.Load() == nil {
		return errWouldWait
	}
	return h.inTurn(ctx, func() error {
		hold := h.hold.Load()
		if hold == nil {
			return f.take(ctx, in, h, m, wait)
		}
		if err := hold.lost(); err != nil {
			return fmt.Errorf("this descriptor's lease was lost: %w", err)
		}
		return f.convert(ctx, in, h, m, wait)
	})
}

func (f *fileSystem) unlock(ctx context.Context, in *fuse.InHeader, h *handle) error {
	if h.hold.Load() == nil {
		h.node.space.settle(h.node.name) // another thread may be unlocking it
		return nil
	}
	return h.inTurn(ctx, func() error { return f.letGo(in, h) })
}

// letGo releases what a handle holds, in the handle's turn.
func (f *fileSystem) letGo(in *fuse.InHeader, h *handle) error {
	hold := h.hold.Load()
	if hold == nil {
		return nil
	}
	release, err := hold.drop(false)
	if err != nil {
		return err
	}
	h.hold.Store(nil)
	if c, err := callerOf(in); err == nil {
		f.marker(c, h)(false)
	}
	return release()
}
