package fuseops

import (
	"context"
	"encoding/json"
	"fmt"
	"syscall"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/lease"
)

// call serves control.OpCall.
func (f *FS) call(in *fuse.IoctlIn, data, out []byte) fuse.Status {
	c, err := control.DecodeCall(data)
	if err != nil {
		return fuse.EINVAL
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	h := f.handles.get(in.Fh)
	removed, err := f.obey(ctx, &in.InHeader, h, c)
	errno := h.status(err, string(c.Verb))
	if errno == fuse.EINTR {
		return errno
	}
	result := control.ResultOf(err, syscall.Errno(errno))
	result.Removed = removed
	return answer(out, result)
}

func (f *FS) obey(ctx context.Context, in *fuse.InHeader, h *handle, c control.Call) (removed bool, err error) {
	switch c.Verb {
	case control.SetTerms:
		return false, h.file.SetTerms(c.Options())
	case control.WhyRefused:
		return false, h.file.Refusal()
	case control.SetExitStatus:
		return false, h.file.SetExitStatus(c.ExitStatus)
	case control.SetWholeNotes:
		h.wholeNotes.Store(true)
		return false, nil
	case control.Pin:
		return false, h.file.Pin(ctx, threadOf(in), c.Options(), c.Timeout)
	case control.Unpin:
		if len(c.HostName) > 0 && !f.isAdmin(in) {
			return false, fmt.Errorf("%w: another host's pin is for root, or the user who mounted it, to remove", session.ErrDenied)
		}
		return h.file.Unpin(ctx, threadOf(in), string(c.HostName))
	case control.ShowHistory:
		return false, h.showHistory()
	}
	return false, fmt.Errorf("%w: this mount's leasefs has no call %q", lease.ErrUnsupported, c.Verb)
}

func (f *FS) isAdmin(in *fuse.InHeader) bool { return in.Uid == 0 || in.Uid == f.owner.UID }

// showHistory is for what is too long for a reply.
func (h *handle) showHistory() error {
	history, err := h.file.History()
	for i, hold := range history {
		history[i].HostName, history[i].Command = lease.Printable(hold.HostName), lease.Printable(hold.Command)
	}
	if err == nil {
		h.mu.Lock()
		defer h.mu.Unlock()
		h.history, err = json.Marshal(history)
	}
	return err
}
