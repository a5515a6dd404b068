package session

import "github.com/leasefs/leasefs/lease"

// WriteNote writes at an offset, or at the end if that is sooner: reading moves a
// descriptor's offset far past it.
func (f *File) WriteNote(offset uint64, data []byte) error {
	h := f.holding.Load()
	if h == nil {
		return ErrNoLease
	}
	return h.editNote(func(note string) string {
		at := int(min(offset, uint64(len(note))))
		return note[:at] + string(data) + note[min(at+len(data), len(note)):]
	})
}

// TruncateNote never lengthens it, for the same reason. Without a lease it does nothing.
func (f *File) TruncateNote(size uint64) error {
	if h := f.holding.Load(); h != nil && h.lost() == nil {
		return h.editNote(func(note string) string { return note[:min(size, uint64(len(note)))] })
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
