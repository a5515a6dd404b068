package fs

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"sync"
	"syscall"
	"time"

	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/lease"
)

// The kernel keeps a directory locked during CREATE and UNLINK, so that while
// they wait, look-ups and listings there hang beyond the reach of signals.
const (
	// createPatience is how long CREATE waits before it has the kernel start
	// over, and come back with an OPEN, which can wait.
	createPatience = time.Second
	// indexPatience limits the calls that have no such way out.
	indexPatience = 10 * time.Second
)

var (
	errSlow      = errors.New("creating is taking long")
	errIndexBusy = fmt.Errorf("the index was not to be had for %v; a host may have died while changing it, so try again after its timeout", indexPatience)
)

func (f *fileSystem) Create(_ <-chan struct{}, in *fuse.CreateIn, name string, out *fuse.CreateOut) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.kind != spaceDir {
		return fuse.EPERM
	}
	p := place{resourceFile, dir.space, name}
	ctx, cancel := f.untilRealSignal(&in.InHeader)
	defer cancel()

	// Starting over would turn O_EXCL's success into EEXIST.
	canRetry := f.retries.take(in.Pid, p) == firstTry && in.Flags&syscall.O_EXCL == 0
	err := f.createAndOpen(ctx, in, p, canRetry, out)
	for errors.Is(err, lease.ErrNotFound) {
		err = f.createAndOpen(ctx, in, p, canRetry, out) // deleted as soon as it was made
	}
	if canRetry && (errors.Is(err, errSlow) || isHeld(err) && in.Flags&syscall.O_NONBLOCK == 0) {
		f.retries.note(in.Pid, p, retryCreating)
		err = errLookAgain
	}
	return p.space.status(err, syscall.ENOLCK, "create", name)
}

func (f *fileSystem) createAndOpen(ctx context.Context, in *fuse.CreateIn, p place, canRetry bool, out *fuse.CreateOut) error {
	patience, cause := indexPatience, errIndexBusy
	if canRetry {
		patience, cause = createPatience, errSlow
	}
	limited, cancel := context.WithTimeoutCause(ctx, patience, cause)
	defer cancel()
	r, made, err := p.space.create(limited, p.name)
	if err != nil {
		return err
	}
	if !made && in.Flags&syscall.O_EXCL != 0 {
		return errExists
	}
	h := newHandle(f.enter(p, r, &out.EntryOut), in.Flags)
	if canRetry {
		ctx = limited
	}
	if h.writable() {
		if err := f.take(ctx, &in.InHeader, h, !canRetry && in.Flags&syscall.O_NONBLOCK == 0); err != nil {
			f.nodes.forget(h.node.id, 1)
			return err
		}
		h.hint.Store(h.waiting.Swap(false))
	}
	f.opened(h, &out.OpenOut)
	return nil
}

func (s *space) create(ctx context.Context, name string) (r lease.Resource, made bool, err error) {
	err = s.withSession(ctx, func(ctx context.Context, session *session) (err error) {
		r, made, err = session.host.Create(ctx, name)
		return err
	})
	return r, made, err
}

func (f *fileSystem) Unlink(_ <-chan struct{}, in *fuse.InHeader, name string) fuse.Status {
	dir := f.nodes.get(in.NodeId)
	if dir.kind != spaceDir || !isFileName(name) {
		return fuse.EPERM
	}
	s := dir.space
	ctx, cancel := f.untilRealSignal(in)
	defer cancel()
	ctx, cancel = context.WithTimeoutCause(ctx, indexPatience, errIndexBusy)
	defer cancel()

	s.settle(name)
	err := s.withSession(ctx, func(ctx context.Context, session *session) error { return session.host.Delete(ctx, name) })
	if err == nil {
		f.nodes.unlink(place{resourceFile, s, name})
	} else if isHeld(err) {
		err = errBusy
	}
	return s.status(err, syscall.ENOLCK, "delete", name)
}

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
	tid uint32
	place
}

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
	t.retries[retryKey{tid, p}] = retry{state, time.Now()}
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
	return t.state(retryKey{tid, p}) == retryCreating
}

func (t *retryTable) take(tid uint32, p place) retryState {
	t.mu.Lock()
	defer t.mu.Unlock()
	key := retryKey{tid, p}
	defer delete(t.retries, key)
	return t.state(key)
}
