package lease

import (
	"context"
	"errors"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

func realHost(t *testing.T) onFiles {
	ls, h, err := Create(background, filepath.Join(t.TempDir(), "l.img"), "jobs", FormatOptions{Format: Sanlock, Hosts: 4}, Options{}, JoinOptions{HostID: 1, HostName: "h"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ls.Close() })
	return onFiles{Host: h, ls: ls}
}

// Real goroutines, for the race detector. Any of the calls may fail.
func TestCallsAtOnceLeaveTheLeaseFree(t *testing.T) {
	h := realHost(t)
	r, _, err := h.Create(background, "r")
	if err != nil {
		t.Fatal(err)
	}
	var all sync.WaitGroup
	for range 6 {
		all.Go(func() {
			for range 60 {
				ctx, cancel := context.WithTimeout(background, rand.N(30*time.Millisecond))
				if l, err := h.Acquire(ctx, r, AcquireOptions{Shared: rand.N(3) > 0, NoWait: rand.N(4) == 0, Requested: func(bool) {}}); err == nil {
					calls := []func(){
						func() { _ = l.Upgrade(ctx) }, func() { _ = l.Downgrade() }, func() { _ = l.SetNote("n") }, func() { _ = l.SetValue([]byte("v")) },
						func() { _ = l.Release() }, func() { _, _ = h.Request(r, false) }, func() { _, _ = h.ls.Inspect(r) }, func() { h.Health() },
						func() { _ = h.Remake(ctx, r) },
					}
					var one sync.WaitGroup
					for range 4 {
						one.Go(calls[rand.N(len(calls))])
					}
					one.Wait()
					if err := l.Release(); err != nil {
						t.Error(err)
					}
				}
				cancel()
			}
		})
	}
	all.Wait()
	if s, err := h.ls.Inspect(r); err != nil || s.State != Free {
		t.Error(s, err)
	}
	if err := h.Leave(); err != nil {
		t.Error(err)
	}
}

// preempted lets another task run at a reading of the clock, as a real scheduler may.
type preempted struct {
	*sim.Host
	next func()
}

func (p *preempted) Now() time.Duration {
	if fn := p.next; fn != nil {
		p.next = nil
		p.Go(fn)
		p.Sleep(1)
	}
	return p.Host.Now()
}

func TestReleaseDuringUpgradeLeavesTheOtherSharerAlone(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := &node{c: c, machine: c.world.NewHost()}
		n.device = c.disk.Attach(n.machine)
		e := &preempted{Host: n.machine}
		var err error
		n.ls, err = open(e, n.device, Options{})
		c.must(err)
		c.must(n.join(1))
		other := c.boot(Options{})
		c.must(other.join(2))
		r := n.create("r")
		a, b := n.share(r), n.share(r)
		e.next = func() { c.must(a.Release()) }
		if err := a.Upgrade(background); err == nil {
			t.Errorf("upgraded to token %d beside a sharer (context: %v)", a.Token(), b.Context().Err())
		}
		c.Sleep(time.Second)
		c.must(b.Downgrade())
		if _, err := other.tryShared(r); err != nil {
			t.Errorf("only a sharer is left, but: %v", err)
		}
	})
}

// realPair returns two hosts on one file.
func realPair(t *testing.T) [2]onFiles {
	path := filepath.Join(t.TempDir(), "l.img")
	patient := Options{IOTimeout: time.Minute} // the stored T only sets the join delay
	ls, first, err := Create(background, path, "jobs", FormatOptions{Format: Sanlock, Hosts: 4, IOTimeout: time.Second}, patient, JoinOptions{HostID: 1, HostName: "h"})
	must(t, err)
	t.Cleanup(func() { ls.Close() })
	other, err := Open(path, patient)
	must(t, err)
	t.Cleanup(func() { other.Close() })
	second, err := other.Join(background, JoinOptions{HostID: 2, HostName: "h"})
	must(t, err)
	return [2]onFiles{{Host: first, ls: ls}, {Host: second, ls: other}}
}

// grantWatch sees every exclusive grant of one name.
type grantWatch struct {
	*testing.T
	holders atomic.Int32
	token   atomic.Uint64
	grants  atomic.Int32
}

// holdAndClose ends the lease with several calls at once.
func (f *grantWatch) holdAndClose(l *Lease) {
	if holders, last := f.holders.Add(1), f.token.Swap(l.Token()); holders != 1 || l.Token() <= last {
		f.Errorf("%d holders, and token %d follows %d", holders, l.Token(), last)
	}
	f.grants.Add(1)
	runtime.Gosched()
	f.holders.Add(-1)
	calls := []func() error{l.Close, l.Release, l.Downgrade, func() error { return l.SetNote("n") }}
	var rival sync.WaitGroup
	if i := rand.N(3 * len(calls)); i < len(calls) {
		rival.Go(func() { _ = calls[i]() })
	}
	if err := l.Close(); err != nil {
		f.Error(err)
	}
	rival.Wait()
}

func (f *grantWatch) cycle(h onFiles) {
	ctx, cancel := context.WithTimeout(background, rand.N(time.Millisecond<<rand.N(8)))
	defer cancel()
	if rand.N(4) == 0 {
		ctx = background // so that grants come however slow the machine is
	}
	var l *Lease
	r, err := h.ls.Lookup("r")
	switch {
	case errors.Is(err, ErrNotFound):
		l, err = h.CreateHeld(ctx, "r", AcquireOptions{})
	case err != nil:
	case rand.N(20) == 0:
		err = h.Delete(ctx, "r")
	default:
		l, err = h.Acquire(ctx, r, AcquireOptions{NoWait: rand.N(4) == 0})
	}
	_, held := errors.AsType[*HeldError](err)
	expected := func(want error) bool { return errors.Is(err, want) }
	if l != nil {
		f.holdAndClose(l)
	} else if err != nil && !held && !slices.ContainsFunc([]error{context.DeadlineExceeded, ErrNotFound, ErrNotJoined, os.ErrExist}, expected) {
		f.Error(err)
	}
}

func TestClosesAtOnceWithDeletionAndLeaving(t *testing.T) {
	t.Parallel()
	hosts, f := realPair(t), &grantWatch{T: t}
	var all sync.WaitGroup
	for i, h := range hosts {
		for range 3 {
			all.Go(func() {
				for h.Context().Err() == nil {
					f.cycle(h)
					time.Sleep(rand.N(4*time.Millisecond) * rand.N[time.Duration](2))
				}
			})
		}
		// The second host goes on alone, so that its closes meet no rival.
		all.Go(func() {
			for int(f.grants.Load()) < (i+1)*100 && h.Context().Err() == nil && !t.Failed() {
				time.Sleep(time.Millisecond)
			}
			for h.Context().Err() == nil {
				if err := h.Leave(); err != nil && h.Context().Err() != nil {
					t.Error(err)
				}
				runtime.Gosched()
			}
		})
	}
	if all.Wait(); f.grants.Load() < 200 {
		t.Errorf("the hosts were out after %d grants", f.grants.Load())
	}
	if r, err := hosts[0].ls.Lookup("r"); err == nil {
		if s, err := hosts[0].ls.Inspect(r); err != nil || s.State != Free || len(s.Waiters) > 0 {
			t.Errorf("left behind: %+v, %v", s, err)
		}
	}
}
