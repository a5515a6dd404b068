package fuseops

import (
	"context"
	"errors"
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"github.com/leasefs/leasefs/fs/internal/session"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// timeGrain is as coarse as a kernel's own file times. It spares a lease that is
// taken over and over a GETATTR each time.
const timeGrain = 10 * time.Millisecond

func (f *FS) Open(_ <-chan struct{}, in *fuse.OpenIn, out *fuse.OpenOut) fuse.Status {
	h := &handle{node: f.nodes.get(in.NodeId)}
	var err error
	switch d := h.describe(in.Flags); {
	case d.Writable() && !f.mayChange(&in.InHeader, h.place):
		err = errNoAccess
	case h.Kind.IsResource():
		if err = h.truncateOnOpen(&in.InHeader, in.Flags); err == nil {
			h.file, err = f.openResource(&in.InHeader, h.node, d)
		}
	case h.Kind == tree.Value:
		h.value, err = h.space.OpenValue(d)
	case d.Writable():
		err = errNoAccess
	}
	if err == nil {
		f.opened(h, out)
	}
	return h.status(err, "open")
}

// openResource opens whatever has the node's name, starting over if that is
// deleted meanwhile.
func (f *FS) openResource(in *fuse.InHeader, n node, d session.Description) (file *session.File, err error) {
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	retry := f.retries.take(in.Pid, n.place)
	var receipt session.Receipt
	// Taking the lease checks that the resource exists, so it needs no look-up first.
	// In .flock the kernel has just made one.
	for look := !d.Writable() && n.Kind != tree.LockFile || n.resource == (lease.Resource{}); ; look = true {
		if look {
			if n.resource, err = f.findOrCreate(ctx, in, n, retry); err != nil {
				break
			}
			d.Removals = f.nodes.found(n.id, n.resource)
		}
		if file, receipt, err = n.space.Open(ctx, threadOf(in), d, n.resource); !errors.Is(err, lease.ErrNotFound) {
			break
		}
	}
	switch {
	case !n.space.RetiredBy(err):
		f.granted(in, n, receipt)
		return file, err
	case retry != firstTry:
		return nil, session.ErrRetired
	}
	// Another lockspace may have the directory's name by now.
	f.retries.note(in.Pid, n.place, retryOpening)
	return nil, errLookAgain
}

// findOrCreate does for a name that has gone what the kernel would have done
// had it known. It does not pass on O_CREAT, and can be sent back only once.
func (f *FS) findOrCreate(ctx context.Context, in *fuse.InHeader, n node, retry retryState) (lease.Resource, error) {
	r, err := n.space.FindFile(n.Name)
	if !errors.Is(err, lease.ErrNotFound) {
		return r, err
	}
	if retry != retryCreating {
		flags, known := proc.OpenFlags(int(in.Pid))
		switch {
		case retry == firstTry && !known:
			f.retries.note(in.Pid, n.place, retryOpening)
			return r, errLookAgain
		case !known || flags&syscall.O_CREAT == 0:
			return r, err
		}
		if c, err := threadOf(in).Identify(); err != nil || !f.owner.LetsWrite(c.Thread) {
			return r, errNoAccess
		}
	}
	if r, _, err = n.space.Create(ctx, n.Name); err == nil {
		f.touchUnseen(n)
	}
	return r, err
}

// granted follows a call that may have been granted a lease.
func (f *FS) granted(in *fuse.InHeader, n node, receipt session.Receipt) {
	if receipt == nil {
		return
	}
	f.conn.Request(in).AfterReply = receipt
	if time.Since(n.space.Times.Of(n.Entry).Modified).Abs() >= timeGrain {
		f.touchUnseen(n)
	}
}

// touchUnseen is touch for a grant or a creation of which the kernel knows nothing.
func (f *FS) touchUnseen(n node) {
	n.touch()
	f.conn.InvalidateAttr(n.id)
}

func (f *FS) opened(h *handle, out *fuse.OpenOut) {
	// Without NOFLUSH, a killed holder would hang in close while we are frozen.
	out.Fh, out.OpenFlags = f.handles.add(h), fuse.FOPEN_DIRECT_IO|fuse.FOPEN_NOFLUSH
}

// Release is the last close. Later requests must see that it has begun, so that
// much happens before it returns.
func (f *FS) Release(_ <-chan struct{}, in *fuse.ReleaseIn) {
	h := f.handles.remove(in.Fh)
	if h.file == nil {
		return
	}
	if giveUp := h.file.Close(); giveUp != nil {
		f.conn.Go(func() { h.status(giveUp(), "release") })
	}
}

// Flush tells kernels that do not know NOFLUSH to stop sending it.
func (f *FS) Flush(<-chan struct{}, *fuse.FlushIn) fuse.Status { return fuse.ENOSYS }

// retryState says whether a thread's open has had its one ESTALE, and why.
type retryState int

const (
	firstTry retryState = iota
	retryOpening
	retryCreating
)

// retryMemory is how long the kernel may take to come back. It need not: the
// thread can be killed, or find that the name is gone.
const retryMemory = 5 * time.Second

type retryKey struct {
	tid         uint32
	space, name string
}

// keyOf goes by names, since the lockspace may be another one when the kernel comes back.
func keyOf(tid uint32, p place) retryKey { return retryKey{tid, p.space.Name, p.Name} }

type retry struct {
	state retryState
	at    time.Time
}

type retryTable struct {
	mu      sync.Mutex
	retries map[retryKey]retry
}

func (t *retryTable) note(tid uint32, p place, state retryState) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.retries == nil {
		t.retries = map[retryKey]retry{}
	}
	maps.DeleteFunc(t.retries, func(_ retryKey, r retry) bool { return time.Since(r.at) > retryMemory })
	t.retries[keyOf(tid, p)] = retry{state, time.Now()}
}

func (t *retryTable) state(key retryKey) retryState {
	if r := t.retries[key]; time.Since(r.at) <= retryMemory {
		return r.state
	}
	return firstTry
}

func (t *retryTable) creating(tid uint32, p place) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.state(keyOf(tid, p)) == retryCreating
}

func (t *retryTable) take(tid uint32, p place) retryState {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := keyOf(tid, p)
	defer delete(t.retries, key)
	return t.state(key)
}
