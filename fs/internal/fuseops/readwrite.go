package fuseops

import (
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
)

func (f *FS) Read(_ <-chan struct{}, in *fuse.ReadIn, _ []byte) (fuse.ReadResult, fuse.Status) {
	if in.ReadFlags&fuse.READ_LOCKOWNER == 0 {
		// A page cache fill would be padded to fileSize. sendfile users fall back to read.
		return nil, fuse.EINVAL
	}
	h := f.handles.get(in.Fh)
	h.mu.Lock()
	defer h.mu.Unlock()
	if in.Offset == 0 || h.text == nil || h.Kind == tree.LockFile {
		text, err := h.render(threadOf(&in.InHeader))
		if err != nil {
			return nil, status(h.space.Log, err, syscall.EIO, "read", h.Name)
		}
		h.text = text
	}
	rest := h.text[min(in.Offset, uint64(len(h.text))):]
	return fuse.ReadResultData(rest[:min(len(rest), int(in.Size))]), fuse.OK
}

func (f *FS) Write(_ <-chan struct{}, in *fuse.WriteIn, data []byte) (uint32, fuse.Status) {
	h, offset := f.handles.get(in.Fh), in.Offset
	if in.Flags&syscall.O_APPEND != 0 {
		offset = session.End // the kernel's is fileSize
	}
	write, action := h.note(&in.InHeader, h.file).Write, "write the note"
	if h.value != nil {
		write, action = h.value.Write, "write the value"
		defer h.forgetText()
	} else if h.wholeNotes.Load() {
		offset = session.Whole
	}
	err := write(offset, data)
	if err == nil {
		h.touch()
	} else if err == session.ErrNoLease && h.Kind == tree.LockFile && h.locking.unlocked() {
		err = nil
	}
	return uint32(len(data)), h.status(err, action)
}

// truncate does nothing to a note unless it comes from the holder.
func (f *FS) truncate(n node, in *fuse.SetAttrIn) (err error) {
	h := new(handle)
	if fh, ok := in.GetFh(); ok {
		h = f.handles.get(fh)
	} else if n.Kind == tree.Value {
		h.value, err = n.space.OpenValue(n.describe(syscall.O_WRONLY))
	}
	switch {
	case err != nil:
	case h.value != nil:
		defer h.forgetText()
		return h.value.Truncate(in.Size)
	default:
		return n.note(&in.InHeader, h.file).Truncate(in.Size)
	}
	return err
}
