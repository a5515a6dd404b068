package fuseops

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// attr has nothing of a lease's state in it, so that "ls -l" reads no leases.
func (f *FS) attr(n node) fuse.Attr {
	a := fuse.Attr{Ino: n.id, Mode: n.Kind.Mode(), Nlink: 1, Size: fileSize, Blksize: fileSize, Owner: fuse.Owner{Uid: f.owner.UID, Gid: f.owner.GID}}
	if f.owner.Grouped && a.Mode&0o200 != 0 {
		a.Mode |= 0o020
	}
	t := tree.Times{Accessed: f.mounted, Modified: f.mounted, Changed: f.mounted}
	if n.Kind != tree.RootDir {
		t = n.space.Times.Of(n.Entry)
	}
	a.SetTimes(&t.Accessed, &t.Modified, &t.Changed)
	return a
}

func (f *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	out.Attr = f.attr(f.nodes.get(in.NodeId))
	out.SetTimeout(cacheTime)
	return fuse.OK
}

func (f *FS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) != 0 {
		return fuse.EPERM
	}
	n := f.nodes.get(in.NodeId)
	if in.Valid&fuse.FATTR_SIZE != 0 {
		if err := f.truncate(n, in); err != nil {
			return n.status(err, "truncate")
		}
		n.touch()
	}
	if n.Kind != tree.RootDir {
		n.space.Times.Edit(n.Entry, func(t *tree.Times, now time.Time) {
			if at, ok := in.GetATime(); ok {
				t.Accessed = at
			}
			if at, ok := in.GetMTime(); ok {
				t.Modified = at
			}
			t.Changed = now
		})
	}
	out.Attr = f.attr(n)
	out.SetTimeout(cacheTime)
	return fuse.OK
}

func (f *FS) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: fileSize, Frsize: fileSize, NameLen: lease.MaxResourceName}
	return fuse.OK
}
