package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// The kernel keeps a directory locked during CREATE and UNLINK, so that while
// they wait, look-ups and listings there hang beyond the reach of signals.
const (
	// createPatience is how long CREATE waits before it has the kernel start
	// over, and come back with an OPEN, which can wait.
	createPatience = time.Second
	// indexPatience limits the calls that have no such way out.
	indexPatience = 10 * time.Second
)

var (
	errSlow      = errors.New("creating is taking long")
	errIndexBusy = fmt.Errorf("gave up after %v; a host may have died while changing the index, so try again after its timeout", indexPatience)
)

func (f *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.kind != spaceDir {
		return fuse.EPERM
	}
	p := place{resourceFile, dir.space, name}
	if err := tree.CheckLegal(name); err != nil {
		return p.space.status(err, syscall.ENOLCK, "create", name)
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()

	// Starting over would turn O_EXCL's success into EEXIST.
	canRetry := f.retries.take(in.Pid, p) == firstTry && in.Flags&syscall.O_EXCL == 0
	err := dir.space.orSuccessor(func(s *space) error {
		p.space = s
		err := f.createAndOpen(ctx, in, p, canRetry, out)
		for errors.Is(err, lease.ErrNotFound) {
			err = f.createAndOpen(ctx, in, p, canRetry, out) // deleted as soon as it was made
		}
		return err
	})
	if canRetry && (errors.Is(err, errSlow) || isHeld(err) && in.Flags&syscall.O_NONBLOCK == 0) {
		f.retries.note(in.Pid, p, retryCreating)
		err = errLookAgain
	}
	return p.space.status(err, syscall.ENOLCK, "create", name)
}

func (f *fileSystem) createAndOpen(ctx context.Context, in *fuse.CreateIn, p place, canRetry bool, out *fuse.CreateOut) error {
	patience, cause := indexPatience, errIndexBusy
	if canRetry {
		patience, cause = createPatience, errSlow
	}
	ctx, cancel := context.WithTimeoutCause(ctx, patience, cause)
	defer cancel()
	h := newHandle(f.enter(p, lease.Resource{}, &out.EntryOut), in.Flags)
	if err := f.createFor(ctx, in, h, !canRetry); err != nil {
		f.nodes.forget(h.node.id, 1)
		return err
	}
	p.touch()
	f.enter(p, h.resource, &out.EntryOut)
	f.nodes.forget(h.node.id, 1)
	f.opened(&in.InHeader, h, &out.OpenOut)
	return nil
}

func (f *fileSystem) createFor(ctx context.Context, in *fuse.CreateIn, h *handle, wait bool) (err error) {
	s, exclusive := h.node.space, in.Flags&syscall.O_EXCL != 0
	if exclusive && h.writable() {
		// Held from the start, or another host could get in first and make us wait.
		return f.takeWith(ctx, &in.InHeader, h, exclusiveMode, func(ctx context.Context, host *lease.Host, o lease.AcquireOptions) (*lease.Lease, error) {
			l, err := host.CreateHeld(ctx, tree.DiskName(h.node.name), o)
			if errors.Is(err, os.ErrExist) {
				return nil, errExists
			} else if err == nil {
				h.resource = l.Resource()
				s.known.set(h.node.name, h.resource)
				s.touchDir()
			}
			return l, err
		})
	}
	made := false
	switch h.resource, made, err = s.create(ctx, h.node.name); {
	case err == nil && exclusive && !made:
		return errExists
	case err != nil || !h.writable():
		return err
	}
	defer h.waiting.Store(false)
	return f.take(ctx, &in.InHeader, h, exclusiveMode, wait && in.Flags&syscall.O_NONBLOCK == 0)
}

func (s *space) create(ctx context.Context, name string) (r lease.Resource, made bool, err error) {
	err = s.withSession(ctx, func(ctx context.Context, session *session) (err error) {
		r, made, err = session.host.Create(ctx, tree.DiskName(name))
		return err
	})
	if s.known.set(name, r); made {
		s.touchDir()
	}
	return r, made, err
}
