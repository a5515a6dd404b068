package fs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// removals is in no file's name. To settle it is to wait for all the names that are
// going with their leases, and with a name after it, for that one.
const removals = "/"

func (f *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.kind != spaceDir || !tree.IsLegal(name) {
		return fuse.EPERM
	}
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = context.WithTimeoutCause(ctx, indexPatience, errIndexBusy)
	defer cancel()

	err := dir.space.orSuccessor(func(s *space) error {
		s.settle(name)
		err := s.withSession(ctx, func(ctx context.Context, session *session) error {
			return session.host.Delete(ctx, tree.DiskName(name))
		})
		if err == nil {
			s.known.set(name, lease.Resource{})
			s.touchDir()
		} else if isHeld(err) {
			return s.removeAtRelease(in, name)
		}
		return err
	})
	return dir.space.status(err, syscall.ENOLCK, "delete", name)
}

// removeAtRelease serves an rm by the exclusive holder. Were the name to go at
// once, it could be made again and have a second holder.
func (s *space) removeAtRelease(in *fuse.InHeader, name string) error {
	r, _ := s.find(name)
	holds := s.holdsOn(r)
	c, err := threadOf(in).Identify()
	if err != nil || len(holds) != 1 || holds[0].token() == 0 || !holds[0].session.board.Lineage().Leads(c.PID, holds[0].tag) {
		return errBusy
	}
	s.fs.nodes.stopCaching(holds[0].inode)
	s.fs.mu.Lock()
	defer s.fs.mu.Unlock()
	if holds[0].closed {
		return errBusy
	}
	holds[0].removed = true
	return nil
}

// remover returns, under fs.mu, the release of a hold whose name goes with it.
func (h *hold) remover() (release func() error) {
	s := h.session.space
	listings, lookups := s.beginClosing(removals), s.beginClosing(removals+tree.FileName(h.resource.Name()))
	return func() error {
		defer listings()
		defer lookups()
		defer s.touchDir()
		ctx, cancel := context.WithTimeoutCause(context.Background(), indexPatience, errIndexBusy)
		defer cancel()
		return h.lease.Delete(ctx)
	}
}
