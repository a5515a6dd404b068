package fuseops

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
)

// GetLk, like every fcntl lock, is refused. Left to the kernel they would be
// granted on all hosts at once.
func (f *FS) GetLk(<-chan struct{}, *fuse.LkIn, *fuse.LkOut) fuse.Status {
	return fuse.Status(syscall.ENOLCK)
}

func (f *FS) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	return f.flock(ctx, in, false)
}

// SetLkw gives way to any signal: flock -w needs that, and the kernel restarts
// the call for the others.
func (f *FS) SetLkw(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.flock(f.conn.Request(&in.InHeader).Context, in, true)
}

func (f *FS) flock(ctx context.Context, in *fuse.LkIn, wait bool) fuse.Status {
	h, mode := f.handles.get(in.Fh), session.Exclusive
	switch {
	case in.LkFlags&fuse.FUSE_LK_FLOCK == 0:
		return h.status(errors.New("fcntl and lockf locks are not supported; use flock"), "lock")
	case h.file == nil:
		return h.status(errors.New("it is not a resource"), "lock")
	case in.Lk.Typ == syscall.F_UNLCK:
		return h.status(h.space.OrStale(h.file.Unlock(ctx, threadOf(&in.InHeader))), "release")
	case in.Lk.Typ == syscall.F_RDLCK:
		mode = session.Shared
	}
	receipt, err := h.file.Lock(ctx, threadOf(&in.InHeader), mode, wait)
	f.granted(&in.InHeader, h.node, receipt)
	return h.status(h.space.OrStale(err), "lock")
}
