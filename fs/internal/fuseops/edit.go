package fuseops

import (
	"context"
	"errors"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// createPatience is how long CREATE, which has the directory locked, waits before it
// has the kernel start over and come back with an OPEN, which can wait.
const createPatience = time.Second

var errSlow = errors.New("creating is taking long")

func (f *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.Kind != tree.SpaceDir {
		return fuse.EPERM
	}
	p := at(dir.space, tree.Resource, name)
	if err := tree.CheckLegal(name); err != nil {
		return p.status(err, "create")
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()

	// Starting over would turn O_EXCL's success into EEXIST.
	canRetry := f.retries.take(in.Pid, p) == firstTry && in.Flags&syscall.O_EXCL == 0
	err := f.spaces.OrSuccessor(dir.space, func(s *session.Space) error {
		for p.space = s; ; {
			// It can be deleted as soon as it is made.
			if err := f.createAndOpen(ctx, in, p, canRetry, out); !errors.Is(err, lease.ErrNotFound) {
				return err
			}
		}
	})
	if canRetry && (errors.Is(err, errSlow) || session.IsHeld(err) && in.Flags&syscall.O_NONBLOCK == 0) {
		f.retries.note(in.Pid, p, retryCreating)
		err = errLookAgain
	}
	return p.status(err, "create")
}

func (f *FS) createAndOpen(ctx context.Context, in *fuse.CreateIn, p place, canRetry bool, out *fuse.CreateOut) error {
	ctx, cancel := session.LimitIndexWait(ctx)
	defer cancel()
	if canRetry {
		ctx, cancel = context.WithTimeoutCause(ctx, createPatience, errSlow)
		defer cancel()
	}
	// The grant needs the inode, before it is known what the name stands for.
	n := f.enter(p, lease.Resource{}, &out.EntryOut)
	defer f.nodes.forget(n.id, 1)
	file, receipt, err := p.space.OpenNew(ctx, threadOf(&in.InHeader), n.describe(in.Flags), !canRetry)
	if err != nil {
		return err
	}
	f.conn.Request(&in.InHeader).AfterReply = receipt
	p.touch()
	f.opened(&handle{node: f.enter(p, file.Resource(), &out.EntryOut), file: file}, &out.OpenOut)
	return nil
}

func (f *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID || !f.spaces.Editable() {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	s, err := f.spaces.Create(ctx, name)
	if err == nil {
		f.enter(dirOf(s), lease.Resource{}, out)
	}
	return status(f.log, refusalAtTop(err), syscall.EIO, "make the lockspace", name)
}

func (f *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.Kind != tree.SpaceDir || !tree.IsLegal(name) {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = session.LimitIndexWait(ctx)
	defer cancel()

	err := f.spaces.OrSuccessor(dir.space, func(s *session.Space) error {
		putOff, err := s.Delete(ctx, threadOf(in), name)
		f.nodes.stopCaching(putOff)
		return err
	})
	return at(dir.space, tree.Resource, name).status(err, "delete")
}

func (f *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID || !f.spaces.Editable() {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = session.LimitIndexWait(ctx)
	defer cancel()

	s := f.spaces.Named(name)
	if s == nil {
		return fuse.ENOENT
	}
	err := f.spaces.Remove(ctx, s)
	if err == nil {
		f.nodes.unlink(dirOf(s))
	}
	return dirOf(s).status(refusalAtTop(err), "remove the lockspace")
}
