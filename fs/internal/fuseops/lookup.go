package fuseops

import (
	"errors"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

func (f *FS) Lookup(_ <-chan struct{}, in *fuse.InHeader, name string, out *fuse.EntryOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.Kind == tree.RootDir {
		return f.lookupSpace(name, out)
	}
	c := child{place: place{dir.Child(name), dir.space}}
	// The thread that locks directories serves all lockspaces, so it must not wait for one's storage.
	if asDir := (place{c.AsDir(), c.space}); asDir != c.place && f.dirLocks.IsOurs(int(in.Pid)) && f.nodes.has(asDir) {
		f.enter(asDir, lease.Resource{}, out)
		out.SetEntryTimeout(0)
		return fuse.OK
	}
	err := f.spaces.OrSuccessor(dir.space, func(s *session.Space) (err error) {
		c.space = s
		c.resource, err = c.find()
		return err
	})
	if errors.Is(err, lease.ErrNotFound) && c.Kind.IsResource() {
		if f.nodes.removed(c.place); f.retries.creating(in.Pid, c.place) {
			err = nil // the open that follows will make it
		}
	}
	if err == nil {
		c = childAt(c.place, c.resource)
		if n := f.enter(c.place, c.resource, out); n.Kind == tree.LockFile {
			n.space.LearnEdition(n.Name, n.editions)
		}
	}
	return c.status(err, "look up")
}

func (f *FS) lookupSpace(name string, out *fuse.EntryOut) fuse.Status {
	switch s := f.spaces.Lookup(name); {
	case s != nil:
		f.enter(dirOf(s), lease.Resource{}, out)
		return fuse.OK
	case len(tree.DiskName(name)) > lease.MaxLockspaceName:
		return fuse.Status(syscall.ENAMETOOLONG)
	}
	return fuse.ENOENT
}

// find checks that something is at the place, and returns its resource if it has one.
func (p place) find() (r lease.Resource, err error) {
	switch p.Kind {
	case tree.Resource, tree.Value, tree.LockFile:
		return p.space.Find(p.Name)
	case tree.Host:
		_, err = p.host()
	}
	return r, err
}

func (p place) host() (lease.HostStatus, error) {
	id, _ := strconv.Atoi(p.Name)
	if strconv.Itoa(id) != p.Name {
		return lease.HostStatus{}, lease.ErrNotFound
	}
	return p.space.Lockspace.Host(id)
}
