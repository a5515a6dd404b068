package session

import (
	"context"
	"errors"
	"log/slog"
	"os"
	"path/filepath"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/lease"
)

var self = caller.Thread{TID: os.Getpid(), UID: uint32(os.Geteuid())}

// rig is a real lockspace in a file, served with a fake fence and no mount.
type rig struct {
	*testing.T
	config Config
	fence  *fakeFence
	conn   *fakeConn

	all    *Spaces
	space  *Space
	joined func() error // the outcome of the first join
	ended  func() error // that of leaving
	guard  *fakeGuard   // the latest that the test has seen
	db     lease.Resource
}

func newRig(t *testing.T) *rig {
	t.Parallel()
	join := lease.JoinOptions{HostName: "here"}
	// In this format the host that comes with a lockspace is kept, so a test can fail it.
	format := lease.FormatOptions{Format: lease.Sanlock, IOTimeout: 3 * time.Second}
	ls, host, err := lease.Create(t.Context(), filepath.Join(t.TempDir(), "leases.img"), "jobs", format, lease.Options{}, join)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		host.Abandon(errors.New("the test is over"))
		ls.Close()
	})
	r := &rig{T: t, config: Config{Lockspace: ls, Join: &join, Host: host}, conn: &fakeConn{}}
	r.fence = &fakeFence{orphans: make(chan struct{}), guards: make(chan *fakeGuard, 8)}
	r.conn.ctx, r.conn.abort = context.WithCancel(context.Background())
	r.db, _, err = host.Create(t.Context(), "db")
	r.is("making a resource", err, nil)
	return r
}

func (r *rig) mount() Mount {
	return Mount{Log: slog.New(slog.DiscardHandler), Owner: caller.Owner{UID: self.UID}, Conn: r.conn, Fence: r.fence}
}

func (r *rig) start() {
	r.all = New(r.mount(), []Config{r.config}, Discovery{})
	r.space, r.joined, r.ended = r.all.List()[0], r.all.Start(), sync.OnceValue(r.all.Run)
	go r.ended()
	r.Cleanup(func() {
		if r.all.Stop(nil); r.guard != nil {
			r.guard.holdersExit()
		}
		r.ended()
	})
}

func joinedRig(t *testing.T) *rig {
	r := newRig(t)
	close(r.fence.orphans)
	r.start()
	r.is("joining", r.joined(), nil)
	r.guard = <-r.fence.guards
	return r
}

func (r *rig) is(what string, got, want error) {
	r.Helper()
	if !errors.Is(got, want) {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

func same[T comparable](r *rig, what string, got, want T) {
	r.Helper()
	if got != want {
		r.Fatalf("%s: got %v, want %v", what, got, want)
	}
}

// until has no limit but that of the whole test.
func until(done func() bool) {
	for !done() {
		time.Sleep(time.Millisecond)
	}
}

func (r *rig) state() state {
	state, _ := r.space.current()
	return state
}

func (r *rig) reach(want state) { until(func() bool { return r.state() == want }) }

// onDisk is what other hosts see of the resource.
func (r *rig) onDisk(want lease.State) {
	r.Helper()
	status, err := r.config.Lockspace.Inspect(r.db)
	r.is("inspecting", err, nil)
	same(r, "on disk", status.State, want)
}

func (r *rig) open(ctx context.Context, flags int) (*File, Receipt, error) {
	return r.space.Open(ctx, self, Description{Name: "db", Inode: 7, Flags: flags}, r.db)
}

func (r *rig) tryOpen() error {
	_, _, err := r.open(r.Context(), os.O_WRONLY|syscall.O_NONBLOCK)
	return err
}

// holder is a file that has been granted the lease.
type holder struct {
	*File
	*holding
	entry *fakeEntry
}

func (r *rig) take(m Mode) holder {
	r.Helper()
	f, _, err := r.open(r.Context(), os.O_RDONLY)
	r.is("opening", err, nil)
	_, err = f.Lock(r.Context(), self, m, true)
	r.is("locking", err, nil)
	h := f.holding.Load()
	return holder{f, h, h.entry.(*fakeEntry)}
}

func (h holder) stateNow() (state grantState) {
	h.session.mu.Lock()
	defer h.session.mu.Unlock()
	return h.state
}
