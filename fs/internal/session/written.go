package session

import (
	"errors"
	"math"
	"slices"
	"sync"
	"syscall"

	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// Write writes at an offset, or at the end if that is sooner: reading moves a
// descriptor's offset far past it.
func (n Note) Write(offset uint64, data []byte) error {
	if n.grant == nil {
		return ErrNoLease
	}
	return n.grant.editNote(func(note string) string {
		if offset == Whole {
			return string(data)
		}
		at := int(min(offset, uint64(len(note))))
		return note[:at] + string(data) + note[min(at+len(data), len(note)):]
	})
}

// Truncate never lengthens it, for the same reason. Without a lease it does nothing.
func (n Note) Truncate(size uint64) error {
	if n.grant != nil && n.grant.lost() == nil {
		return n.grant.editNote(func(note string) string { return note[:min(size, uint64(len(note)))] })
	}
	return nil
}

// editNote changes the note to what edit makes of it.
func (g *grant) editNote(edit func(string) string) error {
	g.noteMu.Lock()
	defer g.noteMu.Unlock()
	note := edit(g.note)
	if len(note) > lease.MaxNote {
		return ErrTooBig
	}
	if note == g.note {
		return nil
	}
	if err := g.lease.SetNote(note); err != nil {
		return err
	}
	g.note = note
	return nil
}

// maxValue is the largest sector. The engine knows each resource's own.
const maxValue = 4096

// End is the offset at which a write to a note or a value appends.
const End = math.MaxUint64

// Whole is the offset at which a write replaces a note.
const Whole = End - 1

var errNotExclusive = errors.New("this host does not hold the resource exclusively, or not as it did when the value was opened")

// Value is an open value block. It can be written for as long as one spell of holding
// exclusively lasts; an upgrade begins another.
type Value struct {
	space    *Space
	resource lease.Resource
	under    holding
	token    uint64 // of that spell; 0 if it is open for reading
}

// valueCache is a value block while this host alone may change it. It is kept
// since the disk cannot tell the NULs that end one write from padding.
type valueCache struct {
	mu     sync.Mutex // also keeps a downgrade out of a write
	token  uint64     // of the spell that bytes is good for
	bytes  []byte
	unsure bool // a write has failed, so the disk may differ
}

// OpenValue opens a resource's value block. For writing, it must be held exclusively on this mount.
func (s *Space) OpenValue(d Description) (v *Value, err error) {
	v = &Value{space: s}
	if v.resource, err = s.FindFile(d.Name); err != nil || !d.Writable() {
		return v, err
	}
	if s.Join == nil {
		return nil, ErrBrowsing
	}
	if session, ours := s.grantsOn(v.resource); len(ours) == 1 {
		v.under, v.token = holding{ours[0], session}, ours[0].token()
	}
	if v.token == 0 {
		if _, err := v.Read(); errors.Is(err, lease.ErrNoValue) {
			return nil, err // holding would not help
		}
		return nil, errNotExclusive
	}
	return v, v.edit(func(value []byte) []byte {
		if d.Flags&syscall.O_TRUNC != 0 {
			s.Times.Touch(tree.Entry{Kind: tree.Value, Name: d.Name})
			return nil
		}
		return value
	})
}

// Read reads it from the disk.
func (v *Value) Read() ([]byte, error) {
	if err := v.space.known.hanging(); err != nil {
		return nil, err
	}
	value, err := v.space.Lockspace.Value(v.resource)
	return value, v.space.OrStale(err)
}

// Write returns once the data is on the disk.
func (v *Value) Write(offset uint64, data []byte) error {
	return v.edit(func(value []byte) []byte {
		at := int(min(offset, maxValue))
		if offset == End {
			at = len(value)
		}
		value = resized(value, max(len(value), at+len(data)))
		copy(value[at:], data)
		return value
	})
}

// Truncate cuts it short, or pads it with NULs.
func (v *Value) Truncate(size uint64) error {
	return v.edit(func(value []byte) []byte { return resized(value, int(min(size, maxValue+1))) })
}

func resized(value []byte, size int) []byte {
	return append(value, make([]byte, max(0, size-len(value)))...)[:size]
}

// edit stores what change makes of a copy of the value, if the spell still lasts.
func (v *Value) edit(change func([]byte) []byte) (err error) {
	if v.token == 0 {
		return errNotExclusive
	}
	g, cache := v.under.grant, &v.under.value
	cache.mu.Lock()
	defer cache.mu.Unlock()
	if !v.under.session.is(g, (*grant).open) || g.token() != v.token {
		return errNotExclusive
	}
	if cache.token != v.token {
		if cache.bytes, err = v.Read(); err != nil {
			return err
		}
		cache.token = v.token
	}
	value := change(slices.Clone(cache.bytes))
	if slices.Equal(value, cache.bytes) && !cache.unsure {
		return nil
	}
	switch err = g.lease.SetValue(value); {
	case errors.Is(err, lease.ErrTooLong):
		return ErrTooBig
	case err == nil:
		cache.bytes = value
	}
	cache.unsure = err != nil
	return err
}
