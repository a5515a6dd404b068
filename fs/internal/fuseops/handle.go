package fuseops

import (
	"sync"
	"sync/atomic"

	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/session"
)

// handle is an open file description.
type handle struct {
	node
	file  *session.File  // if it is of a resource
	value *session.Value // if it is of a value block

	mu       sync.Mutex
	text     []byte  // of a file, as of the last read from offset 0
	children []child // of a directory, likewise
	history  []byte  // if set, reads give this instead

	wholeNotes atomic.Bool
	locking    lockHistory
	details    atomic.Pointer[control.Details] // of the last read
}

// forgetText has the next read go to the disk.
func (h *handle) forgetText() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = nil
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
