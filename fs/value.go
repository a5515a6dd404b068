package fs

import (
	"errors"
	"slices"
	"sync"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// maxValue is the largest sector. The engine knows each resource's own.
const maxValue = 4096

var errNotExclusive = errors.New("this host does not hold the resource exclusively, or not as it did when the value was opened")

// heldValue is a value block while this host alone may change it. It is kept
// since the disk cannot tell the NULs that end one write from padding.
type heldValue struct {
	mu     sync.Mutex // also keeps a downgrade out of a write
	token  uint64     // of the grant that bytes is good for
	bytes  []byte
	unsure bool // a write has failed, so the disk may differ
}

// grant is one spell of holding exclusively. An upgrade begins another.
type grant struct {
	hold  *hold
	token uint64
}

func (s *space) readValue(r lease.Resource) ([]byte, error) {
	if err := s.known.hanging(); err != nil {
		return nil, err
	}
	value, err := s.ls.Value(r)
	if errors.Is(err, lease.ErrNotFound) || s.retiredBy(err) {
		return nil, errLookAgain
	}
	return value, err
}

// openValue ties a descriptor for writing to the grant that this host has now.
func (h *handle) openValue() (err error) {
	s := h.node.space
	if h.resource, err = s.find(h.node.name); err != nil || !h.writable() {
		return err
	}
	if s.config.Join == nil {
		return errBrowsing
	}
	if holds := s.holdsOn(h.resource); len(holds) == 1 {
		h.under = grant{holds[0], holds[0].token()}
	}
	if h.under.token == 0 {
		if _, err := s.readValue(h.resource); errors.Is(err, lease.ErrNoValue) {
			return err // holding would not help
		}
		return errNotExclusive
	}
	return h.under.edit(func(value []byte) []byte {
		if h.flags&syscall.O_TRUNC != 0 {
			h.node.touch()
			return nil
		}
		return value
	})
}

func (h *handle) writeValue(in *fuse.WriteIn, data []byte) error {
	defer h.forgetText()
	return h.under.edit(func(value []byte) []byte {
		// For O_APPEND the kernel's offset is fileSize, and not the value's length.
		at := len(value)
		if in.Flags&syscall.O_APPEND == 0 {
			at = int(min(in.Offset, maxValue))
		}
		value = resized(value, max(len(value), at+len(data)))
		copy(value[at:], data)
		return value
	})
}

func (f *fileSystem) truncateValue(n node, in *fuse.SetAttrIn) error {
	h := newHandle(n, syscall.O_WRONLY)
	if fh, ok := in.GetFh(); ok {
		h = f.handles.get(fh)
	} else if err := h.openValue(); err != nil {
		return err
	}
	defer h.forgetText()
	return h.under.edit(func(value []byte) []byte { return resized(value, int(min(in.Size, maxValue+1))) })
}

func (h *handle) forgetText() {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.text = nil
}

func resized(value []byte, size int) []byte {
	return append(value, make([]byte, max(0, size-len(value)))...)[:size]
}

// edit stores what change makes of a copy of the value, if the grant still stands.
func (g grant) edit(change func([]byte) []byte) (err error) {
	if g.hold == nil {
		return errNotExclusive
	}
	v, s := &g.hold.value, g.hold.session.space
	v.mu.Lock()
	defer v.mu.Unlock()
	s.fs.mu.Lock()
	open := g.hold.open()
	s.fs.mu.Unlock()
	if !open || g.hold.token() != g.token {
		return errNotExclusive
	}
	if v.token != g.token {
		if v.bytes, err = s.readValue(g.hold.resource); err != nil {
			return err
		}
		v.token = g.token
	}
	value := change(slices.Clone(v.bytes))
	if slices.Equal(value, v.bytes) && !v.unsure {
		return nil
	}
	switch err = g.hold.lease.SetValue(value); {
	case errors.Is(err, lease.ErrTooLong):
		return errTooBig
	case err == nil:
		v.bytes = value
	}
	v.unsure = err != nil
	return err
}
