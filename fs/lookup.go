package fs

import (
	"errors"
	"strconv"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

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
	if tree.IsLegal(name) && (s == nil || s.hasGone()) {
		f.rescan()
		s = f.spaceNamed(name)
	}
	switch {
	case s != nil:
		f.enter(place{spaceDir, s, name}, lease.Resource{}, out)
		return fuse.OK
	case len(tree.DiskName(name)) > lease.MaxLockspaceName:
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
