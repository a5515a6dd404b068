package fs

import (
	"fmt"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// shutDownUnlessHeld describes the holds that are in the way, if any.
func (f *fileSystem) shutDownUnlessHeld(force bool) []string {
	f.mu.Lock()
	defer f.mu.Unlock()
	var holds []string
	for _, s := range f.spaces {
		if s.session == nil || force {
			continue
		}
		for _, h := range s.session.allHolds() {
			holds = append(holds, lease.Printable(fmt.Sprintf("%s/%s (taken by process %d, %s)", s.name, tree.FileName(h.resource.Name()), h.taker.PID, h.taker.Command)))
		}
	}
	if len(holds) == 0 {
		f.shutDown(errUnmounting)
	}
	return holds
}

func (f *fileSystem) serveUnmount(in *fuse.IoctlIn, out []byte) fuse.Status {
	if holds := f.shutDownUnlessHeld(control.Op(in.Cmd) == control.OpUnmountNow); len(holds) > 0 {
		return answer(out, control.Busy(holds))
	}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()
	select {
	case <-f.left:
	case <-ctx.Done():
	}
	// Both are ready when the connection closes right after the hosts have left.
	select {
	case <-f.left:
		return answer(out, control.Unmounted(f.leaveErr))
	default:
		return fuse.EINTR
	}
}
