package fs

import (
	"errors"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// child is one entry of a directory.
type child struct {
	place
	resource lease.Resource
}

func (f *fileSystem) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.kind == rootDir {
		return f.lookupSpace(name, out)
	}
	var c child
	err := dir.space.orSuccessor(func(s *space) (err error) {
		c, err = s.lookup(dir.kind, name)
		return err
	})
	if errors.Is(err, lease.ErrNotFound) && c.kind == resourceFile && f.retries.creating(in.Pid, c.place) {
		err = nil // the open that follows will make it
	}
	if err == nil {
		f.enter(c.place, c.resource, out)
	}
	// The caller may be on its way to a lease, so trouble is ENOLCK here too.
	return dir.space.status(err, syscall.ENOLCK, "look up", name)
}

func (f *fileSystem) lookupSpace(name string, out *fuse.EntryOut) fuse.Status {
	s := f.spaceNamed(name)
	if isLegal(name) && (s == nil || s.hasGone()) {
		f.rescan()
		s = f.spaceNamed(name)
	}
	switch {
	case s != nil:
		f.enter(place{spaceDir, s, name}, lease.Resource{}, out)
		return fuse.OK
	case len(diskName(name)) > lease.MaxLockspaceName:
		return fuse.Status(syscall.ENAMETOOLONG)
	}
	return fuse.ENOENT
}

func (s *space) lookup(dir kind, name string) (c child, err error) {
	switch {
	case dir == hostsDir:
		c.place = place{hostFile, s, name}
		id, _ := strconv.Atoi(name)
		if strconv.Itoa(id) != name {
			return c, lease.ErrNotFound
		}
		_, err = s.ls.Host(id)
	case dir == valuesDir:
		c.place = place{valueFile, s, name}
		c.resource, err = s.find(name)
	case name == valuesName:
		c.place = place{valuesDir, s, name}
	case name == hostsName:
		c.place = place{hostsDir, s, name}
	case name == statusName:
		c.place = place{statusFile, s, name}
	default:
		c.place = place{resourceFile, s, name}
		c.resource, err = s.find(name)
	}
	return c, err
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
			children = append(children, child{place{files, s, fileName(r.Name())}, r})
		}
	}
	return children, nil
}

func (f *fileSystem) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	out.Fh = f.handles.add(newHandle(f.nodes.get(in.NodeId), in.Flags))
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
