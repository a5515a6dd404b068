package fuseops

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
)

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
