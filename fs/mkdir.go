package fs

import (
	"context"
	"errors"
	"os"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

func (f *fileSystem) Mkdir(_ <-chan struct{}, in *fuse.MkdirIn, name string, out *fuse.EntryOut) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID || f.discovery == nil || f.discovery.Create == nil {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	s, err := f.makeSpace(ctx, name)
	if err == nil {
		f.enter(place{spaceDir, s, name}, lease.Resource{}, out)
	}
	return status(f.log, refusalAtTop(err), syscall.EIO, "make the lockspace", name)
}

func (f *fileSystem) makeSpace(ctx context.Context, name string) (*space, error) {
	// Held throughout, or the new file could be seen, and joined a second time.
	f.following.Lock()
	defer f.following.Unlock()
	if err := context.Cause(f.ctx); err != nil {
		return nil, err
	}
	made, err := f.discovery.Create(ctx, tree.DiskName(name))
	if err != nil {
		return nil, err
	}
	f.followLocked(&made)
	return f.spaceNamed(name), nil
}

func (f *fileSystem) Rmdir(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	if in.NodeId != fuse.FUSE_ROOT_ID || f.discovery == nil || f.discovery.Create == nil {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = context.WithTimeoutCause(ctx, indexPatience, errIndexBusy)
	defer cancel()

	s := f.spaceNamed(name)
	if s == nil {
		return fuse.ENOENT
	}
	s.settle(removals)
	err := s.ls.CheckRemove()
	if err == nil {
		err = s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.RemoveLockspace(ctx) })
	}
	if err == nil {
		f.follow()
		f.nodes.unlink(place{spaceDir, s, name})
	} else if s.retiredBy(err) || s.hasGone() {
		err = errRetired
	}
	return s.status(refusalAtTop(err), syscall.ENOLCK, "remove the lockspace", name)
}

// refusalAtTop passes on those of the storage's errors that are answers here.
func refusalAtTop(err error) error {
	switch {
	case errors.Is(err, lease.ErrNotEmpty):
		return refusal(syscall.ENOTEMPTY)
	case errors.Is(err, os.ErrExist):
		return errExists
	case errors.Is(err, os.ErrPermission):
		return refusal(syscall.EPERM)
	case errors.Is(err, syscall.ENOSPC), errors.Is(err, syscall.EDQUOT):
		return refusal(syscall.ENOSPC)
	}
	return err
}
