package session

import (
	"context"
	"fmt"
	"os"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/lease"
)

// fakeFence signals nobody, so a test may take leases in its own process. The test
// says when holders exit.
type fakeFence struct {
	unfit   error
	noGuard atomic.Pointer[error]
	scope   atomic.Int32
	orphans chan struct{}   // closed when an earlier mount's holders are gone
	guards  chan *fakeGuard // each, as it is made
}

func (f *fakeFence) Protection() string         { return "fake" }
func (f *fakeFence) Fits(fence.Lockspace) error { return f.unfit }

func (f *fakeFence) StopOrphans(ctx context.Context, _ fence.Lockspace, _ func([]string)) error {
	select {
	case <-f.orphans:
	case <-ctx.Done():
	}
	return context.Cause(ctx)
}

func (f *fakeFence) CheckScope(_ fence.Lockspace, scope string) error {
	if scope != fmt.Sprint(f.scope.Load()) {
		return fence.ErrOtherScope
	}
	return nil
}

func (f *fakeFence) NewGuard(fence.Lockspace) (fence.Guard, error) {
	if err := f.noGuard.Load(); err != nil {
		return nil, *err
	}
	g := &fakeGuard{fence: f, began: make(chan bool, 1), exited: make(chan struct{})}
	g.holdersExit = sync.OnceFunc(func() { close(g.exited) })
	f.guards <- g
	return g, nil
}

type fakeGuard struct {
	fence       *fakeFence
	health      func() lease.HostHealth
	onEnter     func()    // runs between the acquire and the grant
	began       chan bool // gets StopHolders's lost
	exited      chan struct{}
	holdersExit func()

	dead, stopping, lifted, closed atomic.Bool
	entries                        atomic.Int32 // in the table
}

func (g *fakeGuard) Watch(health func() lease.HostHealth) { g.health = health }
func (g *fakeGuard) Update() lease.HostHealth             { return g.health() }
func (g *fakeGuard) Stopping() bool                       { return g.stopping.Load() }
func (g *fakeGuard) HoldersGone()                         { g.lifted.Store(true) }
func (g *fakeGuard) Scope() string                        { return fmt.Sprint(g.fence.scope.Load()) }
func (g *fakeGuard) Close()                               { g.closed.Store(true) }

func (g *fakeGuard) Ready() error {
	if g.dead.Load() {
		return fence.ErrNoGuard
	}
	return nil
}

func (g *fakeGuard) Prepare(fence.Taker) (func() (fence.Entry, error), error) {
	return func() (fence.Entry, error) {
		if g.entries.Add(1); g.onEnter != nil {
			g.onEnter()
		}
		return &fakeEntry{guard: g, evicting: make(chan func() bool, 1)}, nil
	}, nil
}

func (g *fakeGuard) StopHolders(lost bool, _ func() bool) {
	g.stopping.Store(true)
	g.began <- lost
	<-g.exited
}

type fakeEntry struct {
	guard    *fakeGuard
	evicting chan func() bool // gets Evict's forced

	blocked, answered, lingers atomic.Bool
	stopsWhenAsked             atomic.Bool // the guard acts just as Blocked is called
}

func (e *fakeEntry) Withdraw()                     { e.guard.entries.Add(-1) }
func (e *fakeEntry) Remove()                       { e.guard.entries.Add(-1) }
func (e *fakeEntry) Answered()                     { e.answered.Store(true) }
func (e *fakeEntry) Linger()                       { e.lingers.Store(true) }
func (e *fakeEntry) Covers(pid int) bool           { return pid == os.Getpid() }
func (e *fakeEntry) Unlocked(caller.Thread) func() { return func() {} }

func (e *fakeEntry) Blocked() bool {
	if e.stopsWhenAsked.Load() {
		e.guard.stopping.Store(true)
	}
	return e.blocked.Load()
}

func (e *fakeEntry) Evict(forced func() bool) {
	e.evicting <- forced
	<-e.guard.exited
}

type fakeConn struct {
	ctx       context.Context
	abort     context.CancelFunc
	unmounted atomic.Bool
}

func (c *fakeConn) Context() context.Context     { return c.ctx }
func (c *fakeConn) Detach() error                { return nil }
func (c *fakeConn) Unmounted(time.Duration) bool { return c.unmounted.Load() }
