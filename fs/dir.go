package fs

import (
	"cmp"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// child is one entry of a directory.
type child struct {
	place
	resource lease.Resource
}

func (f *fileSystem) list(dir node) (children []child, err error) {
	if dir.kind != rootDir {
		err = dir.space.orSuccessor(func(s *space) (err error) {
			children, err = s.list(dir.kind)
			return err
		})
		return children, err
	}
	f.rescan()
	for _, s := range f.listSpaces() {
		children = append(children, child{place: place{spaceDir, s, s.name}})
	}
	return children, nil
}

func (s *space) list(dir kind) ([]child, error) {
	var children []child
	switch dir {
	case hostsDir:
		hosts, err := s.ls.Hosts()
		if err != nil {
			return nil, err
		}
		for _, h := range hosts {
			children = append(children, child{place: place{hostFile, s, strconv.Itoa(h.ID)}})
		}
	case spaceDir, valuesDir:
		resources, err := s.resources()
		if err != nil {
			return nil, err
		}
		files := valueFile
		if dir == spaceDir {
			files = resourceFile
			children = []child{{place: place{hostsDir, s, hostsName}}, {place: place{valuesDir, s, valuesName}}, {place: place{statusFile, s, statusName}}}
		}
		for _, r := range resources {
			children = append(children, child{place{files, s, tree.FileName(r.Name())}, r})
		}
	}
	return children, nil
}

func (f *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if threadOf(&in.InHeader).OpensToLock(in.Flags) {
		return status(f.log, errDirLock, syscall.ENOLCK, "lock", cmp.Or(dir.name, "/"))
	}
	out.Fh = f.handles.add(newHandle(dir, in.Flags))
	return fuse.OK
}

func (f *fileSystem) ReleaseDir(in *fuse.ReleaseIn) { f.handles.remove(in.Fh) }

// ReadDirPlus is the only kind of listing that the kernel asks of us.
func (f *fileSystem) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := f.handles.get(in.Fh)
	h.mu.Lock()
	defer h.mu.Unlock()
	if in.Offset == 0 || h.children == nil {
		children, err := f.list(h.node)
		if err != nil {
			return h.node.space.status(err, syscall.EIO, "list", h.node.name)
		}
		h.children = append([]child{{place: place{name: "."}}, {place: place{name: ".."}}}, children...)
	}
	for _, c := range h.children[min(in.Offset, uint64(len(h.children))):] {
		// The node comes first, since the entry carries its number.
		var entry fuse.EntryOut
		if c.kind != rootDir {
			f.enter(c.place, c.resource, &entry)
		}
		room := out.AddDirLookupEntry(fuse.DirEntry{Name: c.name, Mode: c.kind.mode(), Ino: entry.NodeId})
		if room == nil {
			f.nodes.forget(entry.NodeId, 1)
			break
		}
		*room = entry
	}
	return fuse.OK
}

// The tree's shape comes from the storage, so these are never allowed.

func (f *fileSystem) Mknod(<-chan struct{}, *fuse.MknodIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *fileSystem) Rename(<-chan struct{}, *fuse.RenameIn, string, string) fuse.Status {
	return fuse.EPERM
}

func (f *fileSystem) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *fileSystem) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}
