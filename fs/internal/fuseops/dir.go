package fuseops

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/dirlock"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// child is one entry of a directory.
type child struct {
	place
	resource lease.Resource
}

// childAt gives a directory another place than a file of the same name, and so another node.
func childAt(p place, r lease.Resource) child {
	if r.IsDir() {
		p.Entry = p.AsDir()
	}
	return child{p, r}
}

var errDirLock = errors.New("a lock on a directory would exclude no other host; lock a file in it")

// list begins with "." and "..", which have no places.
func (f *FS) list(dir node) ([]child, error) {
	children := []child{{place: at(nil, tree.RootDir, ".")}, {place: at(nil, tree.RootDir, "..")}}
	if dir.Kind == tree.RootDir {
		f.spaces.Rescan()
		for _, s := range f.spaces.List() {
			children = append(children, child{place: dirOf(s)})
		}
		return children, nil
	}
	err := f.spaces.OrSuccessor(dir.space, func(s *session.Space) error {
		all, err := listSpace(children, s, dir.Entry)
		if err == nil {
			children = all
		}
		return err
	})
	return children, err
}

// listSpace appends to children.
func listSpace(children []child, s *session.Space, dir tree.Entry) ([]child, error) {
	if dir.Kind == tree.HostsDir {
		hosts, err := s.Lockspace.Hosts()
		for _, h := range hosts {
			children = append(children, child{place: at(s, tree.Host, strconv.Itoa(h.ID))})
		}
		return children, err
	}
	if dir.Kind == tree.SpaceDir {
		for _, e := range tree.Fixed {
			children = append(children, child{place: place{e, s}})
		}
	}
	resources, err := s.List(dir.Lists())
	children = slices.Grow(children, len(resources))
	for _, r := range resources {
		_, name := tree.Split(s.Naming.Path(r.Name()))
		children = append(children, childAt(place{dir.Child(name), s}, r))
	}
	return children, err
}

func (f *FS) OpenDir(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	switch {
	case f.dirLocks.IsOurs(int(in.Pid)):
		return fuse.OK // with no handle
	case dirlock.OpensToLock(int(in.Pid), in.Flags):
		return status(f.log, errDirLock, syscall.ENOLCK, "lock", cmp.Or(dir.Name, "/"))
	}
	if err := f.dirLocks.Add(int(in.Pid), dir.id, dir.dirPath()); err != nil {
		f.dirLocks.Remove(dir.id)
		return status(f.log, fmt.Errorf("keeping it from being locked: %v", err), syscall.ENOLCK, "open", cmp.Or(dir.Name, "/"))
	}
	out.Fh = f.handles.add(&handle{node: dir})
	return fuse.OK
}

func (f *FS) logDirWaiter(path string, pid int) {
	f.log.Warn("cannot lock", "name", cmp.Or(path, "/"), "pid", pid, "error", errDirLock)
}

func (f *FS) ReleaseDir(in *fuse.ReleaseIn) {
	if h := f.handles.remove(in.Fh); h != nil {
		f.conn.Go(func() { f.dirLocks.Remove(h.id) })
	}
}

// dirPath is from the top of the mount.
func (p place) dirPath() string {
	switch p.Kind {
	case tree.RootDir, tree.SpaceDir:
		return p.Name
	case tree.ValueDir:
		return p.space.Name + "/.lvb/" + p.Name
	case tree.LockDir:
		return p.space.Name + "/.flock/" + p.Name
	}
	return p.space.Name + "/" + p.Name
}

// ReadDirPlus is the only kind of listing that the kernel asks of us.
func (f *FS) ReadDirPlus(_ <-chan struct{}, in *fuse.ReadIn, out *fuse.DirEntryList) fuse.Status {
	h := f.handles.get(in.Fh)
	h.mu.Lock()
	defer h.mu.Unlock()
	if in.Offset == 0 || h.children == nil {
		children, err := f.list(h.node)
		if err != nil {
			return status(h.space.Log, err, syscall.EIO, "list", h.Name)
		}
		h.children = children
	}
	for _, c := range h.children[min(in.Offset, uint64(len(h.children))):] {
		// The node comes first, since the entry carries its number.
		var entry fuse.EntryOut
		if c.Kind != tree.RootDir {
			f.enter(c.place, c.resource, &entry)
		}
		_, name := tree.Split(c.Name)
		room := out.AddDirLookupEntry(fuse.DirEntry{Name: name, Mode: c.Kind.Mode(), Ino: entry.NodeId})
		if room == nil {
			f.nodes.forget(entry.NodeId, 1)
			break
		}
		*room = entry
	}
	return fuse.OK
}

// The tree's shape comes from the storage, so these are never allowed.

func (f *FS) Mknod(<-chan struct{}, *fuse.MknodIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *FS) Rename(<-chan struct{}, *fuse.RenameIn, string, string) fuse.Status {
	return fuse.EPERM
}

func (f *FS) Link(<-chan struct{}, *fuse.LinkIn, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}

func (f *FS) Symlink(<-chan struct{}, *fuse.InHeader, string, string, *fuse.EntryOut) fuse.Status {
	return fuse.EPERM
}
