package fs

import (
	"context"
	"errors"
	"fmt"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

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
			return f.takeByName(ctx, in, h, m, wait)
		}
		if err := hold.lost(); err != nil {
			return fmt.Errorf("this descriptor's lease was lost: %w", err)
		}
		return f.convert(ctx, in, h, m, wait)
	})
}

// takeByName locks whatever has the handle's name now, and makes that anew if it
// has been deleted. The caller cannot start over, as an open can.
func (f *fileSystem) takeByName(ctx context.Context, in *fuse.InHeader, h *handle, m mode, wait bool) error {
	for {
		if err := f.take(ctx, in, h, m, wait); !errors.Is(err, lease.ErrNotFound) {
			return f.touchIfGranted(h, err)
		}
		r, err := h.node.space.find(h.node.name)
		if errors.Is(err, lease.ErrNotFound) {
			r, _, err = h.node.space.create(ctx, h.node.name)
		}
		if errors.Is(err, lease.ErrNoIndex) {
			return errLookAgain
		} else if err != nil {
			return err
		}
		h.mu.Lock()
		h.resource = r
		h.mu.Unlock()
	}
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
	if c, err := threadOf(in).Identify(); err == nil {
		f.descriptor(c, h).Mark(false, c.UID == 0)
	}
	return release()
}
