package fs

import (
	"context"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
)

func (f *fileSystem) serveRequest(in *fuse.IoctlIn, out []byte) fuse.Status {
	h, force := f.handles.get(in.Fh), control.Op(in.Cmd) == control.OpRequestNow
	s := h.node.space
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	s.settle(h.node.name)
	var reply control.RequestReply
	err := s.withSession(ctx, func(_ context.Context, session *session) (err error) {
		reply.HostID, err = session.host.Request(h.currentResource(), force)
		return err
	})
	switch status := s.status(err, syscall.ENOLCK, "request", h.node.name); {
	case status == fuse.Status(syscall.ENOLCK):
		reply = control.RequestFailed(err)
	case !status.Ok():
		return status
	case reply.HostID != 0:
		s.log.Info("asked a holder to stop", "name", h.node.name, "host_id", reply.HostID, "force", force, "uid", in.Uid)
	}
	return answer(out, reply)
}
