package fs

import (
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// attr has nothing of a lease's state in it, so that "ls -l" reads no leases.
func (f *fileSystem) attr(n node) fuse.Attr {
	a := fuse.Attr{Ino: n.id, Mode: n.kind.mode(), Nlink: 1, Size: fileSize, Blksize: fileSize, Owner: f.owner}
	if f.grouped && a.Mode&0o200 != 0 {
		a.Mode |= 0o020
	}
	t := f.timesOf(n.place)
	a.SetTimes(&t.accessed, &t.modified, &t.changed)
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
	if in.Valid&fuse.FATTR_SIZE != 0 {
		if err := f.truncate(n, in); err != nil {
			return n.space.status(err, syscall.ENOLCK, "truncate", n.name)
		}
		n.touch()
	}
	if n.kind != rootDir {
		n.space.known.times.edit(n.place, func(t *fileTimes, now time.Time) {
			if at, ok := in.GetATime(); ok {
				t.accessed = at
			}
			if at, ok := in.GetMTime(); ok {
				t.modified = at
			}
			t.changed = now
		})
	}
	out.Attr = f.attr(n)
	out.SetTimeout(cacheTime)
	return fuse.OK
}

// truncate never lengthens a note: the size may be an offset that reading has moved.
func (f *fileSystem) truncate(n node, in *fuse.SetAttrIn) error {
	if n.kind == valueFile {
		return f.truncateValue(n, in)
	}
	if fh, ok := in.GetFh(); ok {
		if h := f.handles.get(fh).hold.Load(); h != nil && h.lost() == nil {
			return h.editNote(func(note string) string { return note[:min(in.Size, uint64(len(note)))] })
		}
	}
	return nil
}

func (f *fileSystem) StatFs(_ <-chan struct{}, _ *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	*out = fuse.StatfsOut{Bsize: fileSize, Frsize: fileSize, NameLen: lease.MaxResourceName}
	return fuse.OK
}
