package fs

import (
	"context"
	"errors"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/lease"
)

func (f *fileSystem) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	h := newHandle(f.nodes.get(in.NodeId), in.Flags)
	var err error
	switch {
	case h.node.kind == resourceFile:
		err = f.openResource(&in.InHeader, h)
	case h.node.kind == valueFile:
		err = h.openValue()
	case h.writable():
		err = errNoAccess
	}
	if err == nil {
		f.opened(&in.InHeader, h, out)
	}
	return h.node.space.status(err, syscall.ENOLCK, "open", h.node.name)
}

// openResource opens whatever has the node's name, starting over if that is
// deleted meanwhile.
func (f *fileSystem) openResource(in *fuse.InHeader, h *handle) (err error) {
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	retry := f.retries.take(in.Pid, h.node.place)
	defer func() {
		if !h.node.space.retiredBy(err) {
			return
		}
		// Another lockspace may have the directory's name by now.
		if err = errRetired; retry == firstTry {
			f.retries.note(in.Pid, h.node.place, retryOpening)
			err = errLookAgain
		}
	}()
	// Taking the lease checks that the resource exists, so it needs no look-up first.
	for look := !h.writable() || h.resource == (lease.Resource{}); ; look = true {
		if look {
			if h.resource, err = f.findOrCreate(ctx, in, h.node, retry); err != nil || !h.writable() {
				return err
			}
		}
		err = f.take(ctx, in, h, exclusiveMode, h.flags&syscall.O_NONBLOCK == 0)
		if h.hint.Store(h.waiting.Swap(false)); !errors.Is(err, lease.ErrNotFound) {
			return f.touchIfGranted(h, err)
		}
	}
}

// findOrCreate does for a name that has gone what the kernel would have done
// had it known. It does not pass on O_CREAT, and can be sent back only once.
func (f *fileSystem) findOrCreate(ctx context.Context, in *fuse.InHeader, n node, retry retryState) (lease.Resource, error) {
	p := n.place
	r, err := p.space.find(p.name)
	if !errors.Is(err, lease.ErrNotFound) {
		return r, err
	}
	if retry != retryCreating {
		flags, known := proc.OpenFlags(int(in.Pid))
		switch {
		case retry == firstTry && !known:
			f.retries.note(in.Pid, p, retryOpening)
			return r, errLookAgain
		case !known || flags&syscall.O_CREAT == 0:
			return r, err
		}
		if c, err := threadOf(in).Identify(); err != nil || !f.mayWrite(c) {
			return r, errNoAccess
		}
	}
	if r, _, err = p.space.create(ctx, p.name); err == nil {
		f.touchUnseen(n)
	}
	return r, err
}
