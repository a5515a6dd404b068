package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"golang.org/x/sys/unix"
)

func (f *fileSystem) Ioctl(_ <-chan struct{}, in *fuse.IoctlIn, data []byte, _ *fuse.IoctlOut, out []byte) fuse.Status {
	var serve func(*fuse.IoctlIn, []byte) fuse.Status
	switch kind := f.nodes.get(in.NodeId).kind; {
	case kind == rootDir && (control.Op(in.Cmd) == control.OpUnmount || control.Op(in.Cmd) == control.OpUnmountNow):
		serve = f.serveUnmount
	case kind == resourceFile && (control.Op(in.Cmd) == control.OpRequest || control.Op(in.Cmd) == control.OpRequestNow):
		serve = f.serveRequest
	case kind == resourceFile && control.Op(in.Cmd) == control.OpCommand:
		return f.handles.get(in.Fh).setCommand(data)
	case (kind == resourceFile || kind == hostFile || kind == statusFile) && control.Op(in.Cmd) == control.OpDetails:
		return f.serveDetails(in, out)
	default:
		return fuse.Status(unix.ENOTTY)
	}
	if in.Uid != 0 && in.Uid != f.owner.Uid {
		return fuse.EPERM
	}
	return serve(in, out)
}

func answer[R control.Reply](out []byte, reply R) fuse.Status {
	if !control.Encode(out, reply) {
		return fuse.EIO
	}
	return fuse.OK
}
