package fs

import (
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/control"
	"github.com/leasefs/leasefs/lease"
)

func (f *fileSystem) serveDetails(in *fuse.IoctlIn, out []byte) fuse.Status {
	h := f.handles.get(in.Fh)
	var d control.Details
	if last := h.details.Load(); last != nil {
		d = *last
	}
	if h.node.kind == resourceFile {
		d.SetWaiters(h.node.space.waiters.of(h.node.name))
	}
	return answer(out, d)
}

// ages goes by our own clock for our own holds.
func ages(status lease.ResourceStatus, local []*hold) map[int]time.Duration {
	held := map[int]time.Duration{}
	if status.HeldFor > 0 {
		held[status.Holders[0].HostID] = status.HeldFor
	}
	if len(local) > 0 {
		if us := local[0].session.host.Health(); us.Err == nil {
			held[us.ID] = time.Since(local[0].since)
		}
	}
	return held
}
