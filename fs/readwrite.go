package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func (f *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handles.get(in.Fh)
	write, action := h.writeNote, "write the note"
	if h.node.kind == valueFile {
		write, action = h.writeValue, "write the value"
	}
	err := write(in, data)
	if err == nil {
		h.node.touch()
	}
	return uint32(len(data)), h.node.space.status(err, syscall.ENOLCK, action, h.node.name)
}

// writeNote leaves no hole, since reading moves the offset far past the note's end.
func (h *handle) writeNote(in *fuse.WriteIn, data []byte) error {
	hold := h.hold.Load()
	if hold == nil {
		return errNoLock
	}
	return hold.editNote(func(note string) string {
		at := len(note)
		if in.Flags&syscall.O_APPEND == 0 {
			at = int(min(in.Offset, uint64(at)))
		}
		return note[:at] + string(data) + note[min(at+len(data), len(note)):]
	})
}

func (f *fileSystem) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		// A page cache fill would be padded to fileSize. sendfile users fall back to read.
		return nil, fuse.EINVAL
	}
	h := f.handles.get(in.Fh)
	h.mu.Lock()
	defer h.mu.Unlock()
	if in.Offset == 0 || h.text == nil {
		text, err := h.render()
		if err != nil {
			return nil, h.node.space.status(err, syscall.EIO, "read", h.node.name)
		}
		h.text = text
	}
	rest := h.text[min(in.Offset, uint64(len(h.text))):]
	return fuse.ReadResultData(rest[:min(len(rest), int(in.Size))]), fuse.OK
}
