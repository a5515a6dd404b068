package lease

import (
	"context"
	"math/rand/v2"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

func realHost(t *testing.T) *Host {
	ls, h, err := Create(background, filepath.Join(t.TempDir(), "l.img"), "jobs", FormatOptions{Hosts: 4}, Options{}, JoinOptions{HostID: 1, HostName: "h"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { ls.Close() })
	return h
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
