package fs

import (
	"os"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

const maxNamedWaiters = 64 // as many as are sure to fit in a reply

// Details go with the last read of a resource, a host or .status on a mount. They are not
// in the file, whose text would then change while nothing else does.
type Details struct {
	// Held is how long each host has had the resource, by host ID, where that is known.
	Held map[int]time.Duration `json:"held,omitempty"`
	// Waiting is how many calls on this mount wait for it, and Waiters the PIDs of the first 64.
	Waiting int   `json:"waiting,omitempty"`
	Waiters []int `json:"waiters,omitempty"`
	// Commands are those of the Waiters, by PID. As bytes, none can outgrow the reply.
	Commands map[int][]byte `json:"commands,omitempty"`
	// Silent and Expiry are those of [lease.HostStatus].
	Silent time.Duration `json:"silent,omitempty"`
	Expiry time.Duration `json:"expiry,omitempty"`
	// FencingIn is fencing_in_seconds of .status, not rounded.
	FencingIn time.Duration `json:"fencing_in,omitempty"`
}

// DetailsOf asks about a file that has just been read. Anyone may.
func DetailsOf(file *os.File) (d Details, err error) {
	err = askOpen(int(file.Fd()), ioctlDetails, &d)
	return d, err
}

func (f *fileSystem) serveDetails(in *fuse.IoctlIn, out []byte) fuse.Status {
	h := f.handles.get(in.Fh)
	var d Details
	if last := h.details.Load(); last != nil {
		d = *last
	}
	if h.node.kind == resourceFile {
		waiters := h.node.space.waiters.of(h.node.name)
		d.Waiting, d.Commands = len(waiters), map[int][]byte{}
		for _, w := range waiters[:min(len(waiters), maxNamedWaiters)] {
			d.Waiters, d.Commands[w.PID] = append(d.Waiters, w.PID), []byte(w.Command)
		}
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
