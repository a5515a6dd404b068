package fs

import (
	"sync"
	"sync/atomic"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/fence/holders"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/lease"
)

// handle is an open file description: the thing that holds a lease.
type handle struct {
	node     node
	flags    int
	resource lease.Resource                  // once it is open, changes only in its turn and under mu
	opened   atomic.Pointer[holders.Opening] // nil until the open is answered

	hold    atomic.Pointer[hold] // stays set once lost, so that it never holds again
	locking chan struct{}        // has a value while a call changes hold
	waiting atomic.Bool          // that call is waiting for a holder
	hint    atomic.Bool          // its open waited, and a try would come too late

	under grant // of a value block that is open for writing

	mu       sync.Mutex
	text     []byte  // of a file, as of the last read from offset 0
	children []child // of a directory, likewise

	details atomic.Pointer[control.Details] // of the last read
	command atomic.Pointer[string]          // from SetCommand
}

func newHandle(n node, flags uint32) *handle {
	return &handle{node: n, flags: int(flags), resource: n.resource, locking: make(chan struct{}, 1)}
}

func (h *handle) writable() bool { return h.flags&syscall.O_ACCMODE != syscall.O_RDONLY }

func (h *handle) currentResource() lease.Resource {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.resource
}

type handleTable struct {
	mu      sync.Mutex
	last    uint64
	handles map[uint64]*handle
}

func (t *handleTable) add(h *handle) uint64 {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.handles == nil {
		t.handles = map[uint64]*handle{}
	}
	t.last++
	t.handles[t.last] = h
	return t.last
}

func (t *handleTable) get(fh uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.handles[fh]
}

func (t *handleTable) remove(fh uint64) *handle {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.handles[fh]
	delete(t.handles, fh)
	return h
}

func (f *fileSystem) opened(in *fuse.InHeader, h *handle, out *fuse.OpenOut) {
	h.opened.Store(&holders.Opening{Thread: int(in.Pid), At: shared.Now()})
	// Without NOFLUSH, a killed holder would hang in close while we are frozen.
	out.Fh, out.OpenFlags = f.handles.add(h), fuse.FOPEN_DIRECT_IO|fuse.FOPEN_NOFLUSH
}

// Release is the last close. Later requests must see that it has begun, so that
// much happens before it returns.
func (f *fileSystem) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := f.handles.remove(in.Fh)
	hold := h.hold.Load()
	if hold == nil {
		return
	}
	if release, err := hold.drop(true); err == nil {
		f.conn.Go(func() { h.node.space.status(release(), syscall.ENOLCK, "release", h.node.name) })
	}
}

// Flush tells kernels that do not know NOFLUSH to stop sending it.
func (f *fileSystem) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }
