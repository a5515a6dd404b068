package fuseops

import (
	"math/rand/v2"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

const (
	// cacheTime is how long the kernel may trust a name that exists. Absence is
	// never cached, so a resource made elsewhere shows at once.
	cacheTime = time.Second
	// fileSize is every file's outside .flock. With 0, tools that use sendfile read nothing;
	// with the true one, a cached size cuts a longer text short.
	fileSize = 4096
)

// place is where something is in the tree. The root's is the zero value.
type place struct {
	tree.Entry
	space *session.Space
}

func at(s *session.Space, kind tree.Kind, name string) place {
	return place{tree.Entry{Kind: kind, Name: name}, s}
}

func dirOf(s *session.Space) place { return at(s, tree.SpaceDir, s.Name) }

// touch is for a change after which the kernel asks for the times again.
func (p place) touch() { p.space.Times.Touch(p.Entry) }

// node is a place that the kernel knows. It stands for a name, through
// deletion and re-creation.
type node struct {
	place
	id       uint64 // also its inode number
	lookups  uint64
	resource lease.Resource  // what the name last stood for; zero if it is yet to be made
	removals uint64          // of its name, as far as this mount has seen
	fleeting bool            // its name may go without the kernel being told
	size     uint64          // of a lock file, when last asked
	editions *fcntl.Editions // below .flock
}

func (n node) describe(flags uint32) session.Description {
	return session.Description{Name: n.Name, Inode: n.id, Flags: int(flags), Removals: n.removals, Editions: n.editions}
}

// standFor needs the table's lock.
func (n *node) standFor(r lease.Resource) {
	if n.resource != r && n.resource != (lease.Resource{}) {
		n.removals++
	}
	n.resource = r
}

type nodeTable struct {
	mu      sync.Mutex
	last    uint64
	byID    map[uint64]*node
	byPlace map[place]*node
}

func newNodeTable() *nodeTable {
	// Holders are found by device and inode, and a later mount may get the same
	// device number while a guard is still looking.
	t := &nodeTable{last: 1 + rand.Uint64N(1<<30), byPlace: map[place]*node{}}
	t.byID = map[uint64]*node{fuse.FUSE_ROOT_ID: {id: fuse.FUSE_ROOT_ID, lookups: 1}}
	return t
}

// get returns a copy of a node. The kernel names only those that it was given.
func (t *nodeTable) get(id uint64) node {
	t.mu.Lock()
	defer t.mu.Unlock()
	return *t.byID[id]
}

// add counts one more reference by the kernel.
func (t *nodeTable) add(p place, r lease.Resource) node {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byPlace[p]
	if n == nil {
		n = &node{place: p, id: t.newID(p)}
		if p.Kind.BelowLocks() {
			n.editions = new(fcntl.Editions)
		}
		t.byPlace[p], t.byID[n.id] = n, n
	}
	n.lookups++
	n.standFor(r)
	return *n
}

// found is for an open that has looked the name up for itself. It returns the count of removals.
func (t *nodeTable) found(id uint64, r lease.Resource) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[id].standFor(r)
	return t.byID[id].removals
}

// newID needs mu. A resource's number in one tree tells that in the other.
func (t *nodeTable) newID(p place) uint64 {
	if twin := t.byPlace[place{p.Twin(), p.space}]; twin != nil && p.Kind.IsResource() {
		return tree.TwinInode(twin.id)
	}
	t.last++
	return p.Kind.Inode(t.last)
}

func (t *nodeTable) setSize(id, size uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.byID[id].size = size
}

func (t *nodeTable) has(p place) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.byPlace[p] != nil
}

// stopCaching has the kernel look the node's name up at each use.
func (t *nodeTable) stopCaching(id uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if n := t.byID[id]; n != nil {
		n.fleeting = true
	}
}

// removed says that a resource's name has gone, in both trees. Its node stays.
func (t *nodeTable) removed(p place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, n := range []*node{t.byPlace[p], t.byPlace[place{p.Twin(), p.space}]} {
		if n != nil && p.Kind.IsResource() {
			n.removals, n.resource = n.removals+1, lease.Resource{}
		}
	}
}

// unlink gives the place a new node next time.
func (t *nodeTable) unlink(p place) {
	t.mu.Lock()
	defer t.mu.Unlock()
	delete(t.byPlace, p)
}

func (t *nodeTable) forget(id, count uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	n := t.byID[id]
	if n == nil || id == fuse.FUSE_ROOT_ID {
		return
	}
	if n.lookups -= min(count, n.lookups); n.lookups == 0 {
		if delete(t.byID, id); t.byPlace[n.place] == n {
			delete(t.byPlace, n.place)
		}
	}
}

func (f *FS) Forget(id, count uint64) { f.nodes.forget(id, count) }

// enter gives the kernel a reference to a place.
func (f *FS) enter(p place, r lease.Resource, out *fuse.EntryOut) node {
	n := f.nodes.add(p, r)
	out.NodeId, out.Attr = n.id, f.attr(n)
	if p.Kind.BelowLocks() {
		return n
	}
	out.SetAttrTimeout(cacheTime)
	if p.Kind != tree.Resource || r != (lease.Resource{}) && !n.fleeting {
		out.SetEntryTimeout(cacheTime)
	}
	return n
}

// attr has nothing of a lease's state in it, so that "ls -l" reads no leases.
func (f *FS) attr(n node) fuse.Attr {
	a := fuse.Attr{Ino: n.id, Mode: n.Kind.Mode(), Nlink: 1, Size: fileSize, Blksize: fileSize, Owner: fuse.Owner{Uid: f.owner.UID, Gid: f.owner.GID}}
	if f.owner.Grouped && a.Mode&0o200 != 0 {
		a.Mode |= 0o020
	}
	if n.Kind.InLocks() {
		if permissions, set := n.space.Times.Permissions(n.Entry); set {
			a.Mode = a.Mode&syscall.S_IFMT | permissions
		}
	}
	if n.Kind == tree.LockFile {
		a.Size = n.size
	}
	t := tree.Times{Accessed: f.mounted, Modified: f.mounted, Changed: f.mounted}
	if n.Kind != tree.RootDir {
		t = n.space.Times.Of(n.Entry)
	}
	a.SetTimes(&t.Accessed, &t.Modified, &t.Changed)
	return a
}

func (f *FS) GetAttr(_ <-chan struct{}, in *fuse.GetAttrIn, out *fuse.AttrOut) fuse.Status {
	f.answerAttr(&in.InHeader, f.nodes.get(in.NodeId), out)
	return fuse.OK
}

func (f *FS) answerAttr(in *fuse.InHeader, n node, out *fuse.AttrOut) {
	if n.Kind.BelowLocks() {
		out.Attr = f.lockAttr(in, n)
		return
	}
	out.Attr = f.attr(n)
	out.SetTimeout(cacheTime)
}

func (f *FS) SetAttr(_ <-chan struct{}, in *fuse.SetAttrIn, out *fuse.AttrOut) fuse.Status {
	n := f.nodes.get(in.NodeId)
	if n.Kind.InLocks() {
		if err := f.setLockAttr(in, n); err != nil {
			return n.status(err, "set attributes")
		}
	} else if in.Valid&(fuse.FATTR_MODE|fuse.FATTR_UID|fuse.FATTR_GID) != 0 {
		return fuse.EPERM
	}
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
	f.answerAttr(&in.InHeader, n, out)
	return fuse.OK
}

func (f *FS) StatFs(_ <-chan struct{}, in *fuse.InHeader, out *fuse.StatfsOut) fuse.Status {
	spaces, longest := []*session.Space{f.nodes.get(in.NodeId).space}, lease.MaxResourceName
	if in.NodeId == fuse.FUSE_ROOT_ID {
		spaces = f.spaces.List()
	}
	for _, s := range spaces {
		longest = max(longest, s.Naming.MaxName)
	}
	*out = fuse.StatfsOut{Bsize: fileSize, Frsize: fileSize, NameLen: uint32(longest)}
	return fuse.OK
}
