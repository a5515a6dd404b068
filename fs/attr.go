package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// attr has nothing of a lease's state in it, so that "ls -l" reads no leases.
func (f *fileSystem) attr(n node) fuse.Attr {
	a := fuse.Attr{Ino: n.id, Mode: n.kind.mode(), Nlink: 1, Size: fileSize, Blksize: fileSize, Owner: f.owner}
	if f.grouped && a.Mode&0o200 != 0 {
		a.Mode |= 0o020
	}
	a.SetTimes(&f.mounted, &f.mounted, &f.mounted)
	return a
}

func (f *fileSystem) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = f.attr(f.nodes.get(in.NodeId))
	out.SetTimeout(cacheTime)
	return fuse.OK
}

func (f *fileSystem) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) != 0 {
		return fuse.EPERM
	}
	n := f.nodes.get(in.NodeId)
	out.Attr = f.attr(n)
	out.SetTimeout(cacheTime)
	if n.kind == valueFile && in.Valid&fuse.FATTR_SIZE != 0 {
		return n.space.status(f.truncateValue(n, in), syscall.ENOLCK, "truncate the value", n.name)
	}
	if fh, ok := in.GetFh(); ok && in.Valid&fuse.FATTR_SIZE != 0 {
		if h := f.handles.get(fh).hold.Load(); h != nil && h.lost() == nil {
			return n.space.status(h.editNote(func(string) string { return "" }), syscall.ENOLCK, "empty the note", n.name)
		}
	}
	return fuse.OK
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: fileSize, Frsize: fileSize, NameLen: lease.MaxResourceName}
	return fuse.OK
}
