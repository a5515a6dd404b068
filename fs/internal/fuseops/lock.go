package fuseops

import (
	"context"
	"errors"
	"math"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/session"
)

var errNotResource = errors.New("it is not a resource")

func modeOf(in *fuse.LkIn) session.Mode {
	if in.Lk.Typ == syscall.F_RDLCK {
		return session.Shared
	}
	return session.Exclusive
}

func rangeCallOf(in *fuse.LkIn) fcntl.Call {
	return fcntl.Call{Thread: threadOf(&in.InHeader), Owner: in.Owner, Range: fcntl.Range{First: in.Lk.Start, Last: in.Lk.End}}
}

// GetLk gives a rival's range as the whole file, since that is what it excludes.
func (f *FS) GetLk(_ <-chan struct{}, in *fuse.LkIn, out *fuse.LkOut) fuse.Status {
	h := f.handles.get(in.Fh)
	if h.file == nil {
		return h.status(errNotResource, "test a lock")
	}
	rival, err := h.file.Rival(rangeCallOf(in), modeOf(in))
	if out.Lk.Typ = syscall.F_UNLCK; rival != nil {
		if out.Lk = (fuse.FileLock{Typ: syscall.F_WRLCK, End: math.MaxInt64, Pid: uint32(rival.PID)}); rival.Shared {
			out.Lk.Typ = syscall.F_RDLCK
		}
	}
	return h.status(err, "test a lock")
}

func (f *FS) SetLk(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	return f.lock(ctx, in, false)
}

// SetLkw gives way to any signal: flock -w needs that, and the kernel restarts
// the call for the others.
func (f *FS) SetLkw(_ <-chan struct{}, in *fuse.LkIn) fuse.Status {
	return f.lock(f.conn.Request(&in.InHeader).Context, in, true)
}

func (f *FS) lock(ctx context.Context, in *fuse.LkIn, wait bool) fuse.Status {
	var receipt session.Receipt
	var err error
	h, thread := f.handles.get(in.Fh), threadOf(&in.InHeader)
	flock, unlock := in.LkFlags&fuse.FUSE_LK_FLOCK != 0, in.Lk.Typ == syscall.F_UNLCK
	switch {
	case h.file == nil:
		return h.status(errNotResource, "lock")
	case flock && unlock:
		err = h.file.Unlock(ctx, thread)
	case unlock:
		err = h.file.UnlockRange(ctx, rangeCallOf(in))
	case flock:
		receipt, err = h.file.Lock(ctx, thread, modeOf(in), wait)
	default:
		receipt, err = h.file.LockRange(ctx, rangeCallOf(in), modeOf(in), wait)
	}
	if h.locking.record(unlock, err); unlock {
		return h.status(h.space.OrStale(err), "release")
	}
	f.granted(&in.InHeader, h.node, receipt)
	return h.status(h.space.OrStale(err), "lock")
}
