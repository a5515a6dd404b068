package lease

import (
	"context"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// Sources say where to look for lockspaces and resources.
type Sources struct {
	// Paths are of files, block devices and directories, which are scanned. In a
	// directory, hidden files and subdirectories are passed over, but an oVirt
	// file domain is known by its layout. If one is among several disks of a native
	// lockspace, all are taken for its disks, and a minority may be missing.
	Paths []string
	// Lockspaces are at any offset. Their files are scanned for their resources only.
	Lockspaces []LockspaceAt
	// Resources may be on several disks, which a scan cannot tell.
	Resources []ResourceAt
	// Report, if set, is told of a long scan, and of storage that cannot be read.
	Report func(message string)
}

// Place is where an area begins.
type Place struct {
	Path   string
	Offset int64
}

// LockspaceAt says where a lockspace is.
type LockspaceAt struct {
	Name  string
	Place Place
}

// ResourceAt says where a resource is: on one to [MaxDisks] disks, no two of them
// one file. They must be all its disks: a part, or a mixture with others, gives
// [ErrDamaged]. A minority of them may be unavailable at first, and are opened once
// they can be. Joining marks several disks as a set, if formatting did not.
type ResourceAt struct {
	Lockspace, Name string
	Disks           []Place
}

// Storage is the lockspaces that some sources hold, grouped by the names on disk.
// It follows them as they come and go. By itself it only reads.
type Storage struct {
	found *discover.Storage

	mu     sync.Mutex
	spaces map[format.Lockspace]*Lockspace // so that each stays the same value
}

// Discover opens and scans the sources, and writes nothing. Bad areas are not an
// error, but their lockspace's or resource's problem. Storage that may not be
// written, or is unsafe for leases, is opened for reading, and joining it fails
// with the cause. The context limits only the first scan.
func Discover(ctx context.Context, sources Sources, o Options) (_ *Storage, err error) {
	given := discover.Sources{Paths: sources.Paths, Report: sources.Report}
	for _, l := range sources.Lockspaces {
		given.Lockspaces = append(given.Lockspaces, discover.Given{Lockspace: l.Name, Disks: []discover.Place{discover.Place(l.Place)}})
	}
	for i, r := range sources.Resources {
		given.Resources = append(given.Resources, discover.Given{Lockspace: r.Lockspace, Name: r.Name})
		for _, disk := range r.Disks {
			given.Resources[i].Disks = append(given.Resources[i].Disks, discover.Place(disk))
		}
	}
	found, err := discover.Discover(ctx, given, format.Options(o))
	if err != nil {
		return nil, err
	}
	return &Storage{found: found, spaces: map[format.Lockspace]*Lockspace{}}, nil
}

// Close closes the storage and its lockspaces. Their hosts should have left.
func (s *Storage) Close() error { return s.found.Close() }

// String lists the paths of the sources, for people to read.
func (s *Storage) String() string { return s.found.String() }

// Lockspaces returns the lockspaces as last seen, in order of name, without I/O.
// Each stays the same value for as long as it is the same area; a name that is
// removed and made again is a new one. A lockspace whose file was named, and not
// found in a directory, is never replaced by another file's, unless read-only.
func (s *Storage) Lockspaces() []*Lockspace {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := s.found.Lockspaces()
	list, present := make([]*Lockspace, len(found)), make(map[format.Lockspace]*Lockspace, len(found))
	for i, ls := range found {
		list[i] = s.lockspace(ls)
		present[ls] = list[i]
	}
	s.spaces = present
	return list
}

// lockspace runs under s.mu.
func (s *Storage) lockspace(ls format.Lockspace) *Lockspace {
	if s.spaces[ls] == nil {
		s.spaces[ls] = &Lockspace{ls, func() error { return s.found.CloseIfGone(ls) }}
	}
	return s.spaces[ls]
}

// Rescan looks at the sources again. It does not wait long for storage that hangs
// or is large. The error is about a part that stays as it was last seen.
func (s *Storage) Rescan() error { return s.found.Rescan() }

// Relist is Rescan for the files that have come or gone. It reads no others.
func (s *Storage) Relist() { s.found.Relist() }

// Watch keeps looking at the sources until the context ends, and calls looked
// after each look. It notices files that come and go within about a second, and
// rescans the rest after a hundred times as long as that takes, or a minute.
func (s *Storage) Watch(ctx context.Context, looked func()) { s.found.Watch(ctx, looked) }
