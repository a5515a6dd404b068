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

// editable returns the place of a resource in a directory, unless the caller can have none there.
func (f *FS) editable(in *fuse.InHeader, name string) (p place, ok bool) {
	dir := f.nodes.get(in.NodeId)
	p = place{dir.Child(name), dir.space}
	return p, dir.Kind != tree.RootDir && p.Kind.IsResource() && f.mayChange(in, p)
}

func (f *FS) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	p, ok := f.editable(&in.InHeader, name)
	if !ok {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()

	// Starting over would turn O_EXCL's success into EEXIST.
	canRetry := f.retries.take(in.Pid, p) == firstTry && in.Flags&syscall.O_EXCL == 0
	err := f.spaces.OrSuccessor(p.space, func(s *session.Space) error {
		if err := s.Naming.Check(p.Name); err != nil {
			return err
		}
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
	if in.Flags&syscall.O_EXCL == 0 {
		if err := n.truncateOnOpen(&in.InHeader, in.Flags); err != nil {
			return err
		}
	}
	file, receipt, err := p.space.OpenNew(ctx, threadOf(&in.InHeader), n.describe(in.Flags), !canRetry)
	if err != nil {
		return err
	}
	f.conn.Request(&in.InHeader).AfterReply = receipt
	p.touch()
	f.opened(&handle{node: f.enter(p, file.Resource(), &out.EntryOut), file: file}, &out.OpenOut)
	return nil
}

// change runs a call that adds or removes a name, in whichever lockspace has p's now.
func (f *FS) change(in *fuse.InHeader, p place, action string, fn func(context.Context, *session.Space) error) fuse.Status {
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = session.LimitIndexWait(ctx)
	defer cancel()
	return p.status(f.spaces.OrSuccessor(p.space, func(s *session.Space) error { return fn(ctx, s) }), action)
}

func (f *FS) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	p, ok := f.editable(in, name)
	if !ok {
		return fuse.EPERM
	}
	return f.change(in, p, "delete", func(ctx context.Context, s *session.Space) error {
		putOff, err := s.Delete(ctx, threadOf(in), p.Name)
		f.nodes.stopCaching(tree.MainInode(putOff))
		if err == session.ErrBusy && p.Kind == tree.LockFile {
			err = s.Remake(ctx, p.Name) // as if the holder had made it again
		}
		if err == nil {
			f.nodes.removed(place{p.Entry, s})
		}
		return err
	})
}

func (f *FS) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	p, ok := f.editable(&in.InHeader, name)
	if in.NodeId == fuse.FUSE_ROOT_ID && f.spaces.Editable() {
		return f.makeSpace(&in.InHeader, name, out)
	} else if !ok {
		return fuse.EPERM
	}
	return f.change(&in.InHeader, p, "make the directory", func(ctx context.Context, s *session.Space) error {
		r, err := s.Mkdir(ctx, p.Name)
		if err == nil {
			// The kernel refuses a new directory whose inode it knows already.
			f.nodes.unlink(place{p.AsDir(), s})
			f.enter(place{p.AsDir(), s}, r, out)
		}
		return err
	})
}

func (f *FS) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	p, ok := f.editable(in, name)
	if in.NodeId == fuse.FUSE_ROOT_ID && f.spaces.Editable() {
		return f.removeSpace(in, name)
	} else if !ok {
		return fuse.EPERM
	}
	return f.change(in, p, "remove the directory", func(ctx context.Context, s *session.Space) error {
		err := s.Rmdir(ctx, p.Name)
		if err == nil {
			f.nodes.unlink(place{p.AsDir(), s}) // to the kernel that inode is dead for good
		}
		return err
	})
}

func (f *FS) makeSpace(in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	s, err := f.spaces.Create(ctx, name)
	if err == nil {
		f.enter(dirOf(s), lease.Resource{}, out)
	}
	return status(f.log, refusalAtTop(err), syscall.EIO, "make the lockspace", name)
}

func (f *FS) removeSpace(in *fuse.InHeader, name string) fuse.Status {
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
