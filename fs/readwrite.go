package fs

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
)

func (f *fileSystem) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h := f.handles.get(in.Fh)
	if h.node.kind == valueFile {
		return uint32(len(data)), h.node.space.status(h.writeValue(in, data), syscall.ENOLCK, "write the value", h.node.name)
	}
	var err error = errNoLock
	if hold := h.hold.Load(); hold != nil {
		err = hold.editNote(func(note string) string { return note + string(data) })
	}
	return uint32(len(data)), h.node.space.status(err, syscall.ENOLCK, "write the note", h.node.name)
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
