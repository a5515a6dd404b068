package fuseops

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/tree"
)

// Ioctl serves package control.
func (f *FS) Ioctl(_ <-chan struct{}, in *fuse.IoctlIn, data []byte, _ *fuse.IoctlOut, out []byte) fuse.Status {
	op, kind := control.Op(in.Cmd), f.nodes.get(in.NodeId).Kind
	unmount := kind == tree.RootDir && (op == control.OpUnmount || op == control.OpUnmountNow)
	request := kind.IsResource() && (op == control.OpRequest || op == control.OpRequestNow)
	switch {
	case (unmount || request) && !f.isAdmin(&in.InHeader):
		return fuse.EPERM
	case unmount:
		return f.unmount(in, op == control.OpUnmountNow, out)
	case request:
		return f.request(in, op == control.OpRequestNow, out)
	case kind.IsResource() && op == control.OpCall:
		return f.call(in, data, out)
	case kind.IsResource() && op == control.OpCommand:
		f.handles.get(in.Fh).file.SetCommand(control.DecodeCommand(data))
		return fuse.OK
	case (kind.IsResource() || kind == tree.Host || kind == tree.Status) && op == control.OpDetails:
		return answer(out, f.handles.get(in.Fh).lastDetails())
	}
	return fuse.Status(syscall.ENOTTY)
}

func (f *FS) unmount(in *fuse.IoctlIn, force bool, out []byte) fuse.Status {
	if force {
		f.spaces.Stop(nil)
	} else if inTheWay := f.spaces.StopUnlessHeld(); len(inTheWay) > 0 {
		return answer(out, control.Busy(inTheWay))
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	select {
	case <-f.left:
	case <-ctx.Done():
	}
	// Both are ready when the connection closes right after the hosts have left.
	select {
	case <-f.left:
		return answer(out, control.Unmounted(f.leaveErr))
	default:
		return fuse.EINTR
	}
}

func (f *FS) request(in *fuse.IoctlIn, force bool, out []byte) fuse.Status {
	h := f.handles.get(in.Fh)
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	hostID, err := h.file.Request(ctx, force)
	switch status := h.status(err, "request"); {
	case status == fuse.Status(syscall.ENOLCK):
		return answer(out, control.RequestFailed(err))
	case !status.Ok():
		return status
	case hostID != 0:
		h.space.Log.Info("asked a holder to stop", "name", h.Name, "host_id", hostID, "force", force, "uid", in.Uid)
	}
	return answer(out, control.RequestReply{HostID: hostID})
}

func (h *handle) lastDetails() (d control.Details) {
	if last := h.details.Load(); last != nil {
		d = *last
	}
	if h.file != nil {
		control.SetWaiters(&d, h.file.Waiters())
		control.SetOwners(&d, h.file.Owners())
	}
	return d
}

func answer[R control.Reply](out []byte, reply R) fuse.Status {
	if !control.Encode(out, reply) {
		return fuse.EIO
	}
	return fuse.OK
}
