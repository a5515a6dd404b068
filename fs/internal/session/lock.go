package session

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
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
		o, err := f.options(m)
		if err != nil {
			return err
		}
		enter, err := s.guard.Prepare(fence.Taker{Process: c, Name: f.Name, Inode: f.Inode, Flags: f.Flags, Opened: f.opened, Personal: f.personal})
		if err != nil {
			return err
		}
		g := &grant{host: s.host, taker: c.Process, name: f.Name, inode: f.Inode, state: pending, mode: m, note: o.Note}
		ctx, refuse := context.WithCancelCause(ctx)
		defer refuse(nil)
		o.PID, o.Command, o.Requested = c.PID, c.Command, func(force bool) { s.requested(g, force) }
		o.Waiting = func() {
			f.waiting.Store(true)
			waited = true
			if err := f.space.waiters.add(f.Name, &g.taker); err != nil {
				refuse(err)
			}
		}
		l, err := acquire(ctx, s.host, o)
		if waited {
			f.space.waiters.remove(f.Name, &g.taker)
		}
		if err != nil {
			return err
		}
		g.logLevel = f.space.grantLog.levelFor(f.Name, s.log)
		if err := s.admit(g, l, enter); err != nil {
			return errors.Join(err, l.Release())
		}
		f.holding.Store(&holding{g, s})
		receipt = func() { s.answered(g) }
		s.logGranted(g, waited)
		return nil
	})
	f.refusal.Store(&err)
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

// Lock is flock: it takes the lease, or changes its mode.
func (f *File) Lock(ctx context.Context, t caller.Thread, m Mode, wait bool) (Receipt, error) {
	done, err := f.fcntl.Claim(ctx, wait)
	if err != nil {
		return nil, err
	}
	defer done()
	return f.lock(ctx, t, m, wait, dropShare)
}

// upgradeRule is what an upgrade that would wait does about other sharers.
type upgradeRule int

const (
	dropShare upgradeRule = iota // and queue, as flock does
	keepShare                    // and return that the lease is held
)

func (f *File) lock(ctx context.Context, t caller.Thread, m Mode, wait bool, rule upgradeRule) (Receipt, error) {
	if f.hint.Swap(false) && !wait {
		f.space.Log.Warn(`"flock -n" came after an open for writing, which had already waited for the lease; `+
			`lock the file in .flock, or write "9<FILE" or "flock -n FILE COMMAND"`, "name", f.Name)
	}
	if !wait && f.waiting.Load() && f.holding.Load() == nil {
		return nil, fcntl.ErrWouldWait
	}
	if err := f.beginTurn(ctx); err != nil {
		return nil, err
	}
	defer f.endTurn()
	h := f.holding.Load()
	switch {
	case h == nil:
		return f.takeByName(ctx, t, m, wait)
	case h.lost() != nil:
		return nil, fmt.Errorf("this descriptor's lease was lost: %w", h.lost())
	case h.mode == m:
		return nil, nil
	case m == Shared:
		return nil, h.session.downgrade(h.grant)
	}
	return f.upgrade(ctx, t, h, wait, rule)
}

// Unlock is flock too: it gives up the lease, if the file has it and not for fcntl.
func (f *File) Unlock(ctx context.Context, t caller.Thread) error {
	done, err := f.fcntl.Claim(ctx, false)
	if err != nil {
		return nil
	}
	defer done()
	return f.unlock(ctx, t)
}

func (f *File) unlock(ctx context.Context, t caller.Thread) error {
	if f.holding.Load() == nil {
		f.space.releases.settle(f.Name) // another thread may be unlocking it
		return nil
	}
	if err := f.beginTurn(ctx); err != nil {
		return err
	}
	defer f.endTurn()
	return f.letGo(t)
}

// beginTurn waits until no other call is locking or unlocking the file.
func (f *File) beginTurn(ctx context.Context) error {
	select {
	case f.turn <- struct{}{}:
		return nil // even if ctx has ended
	default:
	}
	select {
	case f.turn <- struct{}{}:
		return nil
	case <-ctx.Done():
		return context.Cause(ctx)
	}
}

func (f *File) endTurn() {
	f.waiting.Store(false)
	<-f.turn
}

// takeByName locks whatever has the file's name now, and makes that anew if it
// has been deleted. The caller cannot start over, as an open can.
func (f *File) takeByName(ctx context.Context, t caller.Thread, m Mode, wait bool) (Receipt, error) {
	for {
		if receipt, err := f.take(ctx, t, m, wait); !errors.Is(err, lease.ErrNotFound) {
			return receipt, err
		}
		r, err := f.space.FindFile(f.Name)
		if errors.Is(err, lease.ErrNotFound) {
			r, _, err = f.space.Create(ctx, f.Name)
		}
		if errors.Is(err, lease.ErrNoIndex) || errors.Is(err, ErrNoParent) || errors.Is(err, lease.ErrIsDirectory) || errors.Is(err, lease.ErrNotDirectory) {
			return nil, ErrStale
		} else if err != nil {
			return nil, err
		}
		f.resource.Store(&r)
	}
}

// upgrade needs the file's turn.
func (f *File) upgrade(ctx context.Context, t caller.Thread, h *holding, wait bool, rule upgradeRule) (Receipt, error) {
	if _, err := f.identify(t); err != nil {
		return nil, err
	}
	f.space.releases.settle(f.Name)
	began := time.Now()
	err := f.space.withSession(ctx, func(ctx context.Context, s *session) error {
		if s != h.session {
			return lease.ErrNotJoined
		}
		return s.upgrade(ctx, h.grant)
	})
	if wait && IsHeld(err) && rule == keepShare {
		return nil, err
	} else if wait && IsHeld(err) {
		// Two sharers that kept their leases while waiting would wait for each other.
		if err := f.letGo(t); err != nil {
			return nil, err
		}
		return f.takeByName(ctx, t, Exclusive, true)
	}
	if f.space.count(Exclusive, began, false, err); err != nil {
		return nil, err
	}
	return func() {}, nil // the guard knows of this holder already
}

// letGo needs the file's turn.
func (f *File) letGo(t caller.Thread) error {
	h := f.holding.Load()
	if h == nil {
		return nil
	}
	giveUp, err := h.session.unlock(h.grant)
	if err != nil {
		return err
	}
	f.holding.Store(nil)
	if !f.personal {
		defer h.entry.Unlocked(t)()
	}
	return giveUp()
}
