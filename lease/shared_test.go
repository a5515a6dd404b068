package lease

import (
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

func (n *node) tryShared(r Resource) (*Lease, error) {
	return n.Acquire(background, r, AcquireOptions{Shared: true, NoWait: true})
}

func (n *node) share(r Resource) *Lease {
	n.c.Helper()
	l, err := n.tryShared(r)
	n.c.must(err)
	return l
}

func TestSharersNeverFindEachOtherInTheWay(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(5)
		r := nodes[0].create("r")
		for range 100 {
			var held []*Lease
			together(slices.Concat(nodes, nodes), func(_ int, n *node) {
				l := n.share(r)
				held = append(held, l)
			})
			if s := nodes[0].wantState(r, Shared); len(s.Holders) != 5 {
				t.Fatalf("the holders are %+v", s.Holders)
			}
			for _, l := range held {
				c.must(l.Release())
			}
			nodes[0].wantState(r, Free)
		}
	})
}

func TestSharerWaitsForASlowOneThatItHasCommitted(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		one := h1.begins(r, AcquireOptions{Shared: true}).does(phase2)
		two := h2.machine.Go(func() { h2.share(r) })
		if c.Sleep(600 * time.Millisecond); c.leader(r).Writer.Host != 2 {
			t.Fatalf("host 2 has not committed: %+v", c.leader(r))
		}
		one.wins(0)
		c.Await(two)
	})
}

func TestLocalSharersHaveOneHoldOnDisk(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		first, err := h1.Acquire(background, r, AcquireOptions{Shared: true, PID: 1})
		c.must(err)
		h1.device.Fate = failWrites
		second, err := h1.Acquire(background, r, AcquireOptions{Shared: true, PID: 2})
		c.must(err)
		h1.device.Fate = nil
		c.wantHeldBy(second.Upgrade(background), 1)
		c.must(first.Release())
		c.wantHeldBy(h2.tryErr(r), 1)
		if got := h2.wantState(r, Shared).Holders; len(got) != 1 || got[0].PID != 2 {
			t.Errorf("the holders are %+v", got)
		}
		c.must(second.Release())
		c.must(h2.tryErr(r))
	})
}

func TestConversionNeverLetsGo(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		l := h1.take(r)
		first := l.Token()
		// Before each I/O of the conversions, another host tries to get in.
		h1.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && io.Offset >= r.place().Offset {
				c.wantHeldBy(h3.tryErr(r), 1)
			}
			return sim.Fate{}
		}
		c.must(l.Downgrade())
		other := h2.share(r)
		c.wantErr(l.SetValue(nil), ErrShared)
		c.wantHeldBy(l.Upgrade(background), 2)
		if c.must(other.Release()); l.Token() != 0 {
			t.Errorf("a sharer has token %d", l.Token())
		}
		if c.must(l.Upgrade(background)); l.Token() <= first {
			t.Errorf("token %d follows %d", l.Token(), first)
		}
		h1.device.Fate = nil
		_, err := h2.tryShared(r)
		c.wantHeldBy(err, 1)
		c.must(l.Release())
		c.must(h2.tryErr(r))
	})
}

func TestFaultAtAnyStepOfAConversionLeavesTheLeaseShared(t *testing.T) {
	for _, lands := range []bool{false, true} {
		eachStep(t, layout{}, 8, func(c *cluster, step int) bool {
			nodes := c.join(2)
			r := nodes[0].create("r")
			l := nodes[0].take(r)
			reached := nodes[0].at(step, func(sim.IO) sim.Fate { return sim.Fate{Err: syscall.EIO, Lands: lands} })
			err := l.Downgrade()
			if err == nil {
				err = l.Upgrade(background)
			}
			if !*reached {
				c.must(err)
				return false
			}
			c.wantErr(err, syscall.EIO)
			c.wantHeldBy(nodes[1].tryErr(r), 1)
			c.Sleep(ioLimit)
			c.must(nodes[1].share(r).Release())
			c.wantHeldBy(nodes[1].tryErr(r), 1)
			c.must(l.Release())
			c.must(nodes[1].tryErr(r))
			return true
		})
	}
}

func TestStreamOfSharersDoesNotStarveAnExclusiveWaiter(t *testing.T) {
	const hold = 300 * time.Millisecond
	for waiter := range 3 {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(3)
			r := nodes[0].create("r")
			for _, n := range slices.Concat(nodes[:2], nodes[:2]) {
				n.machine.Go(func() {
					for {
						l, err := n.Acquire(background, r, AcquireOptions{Shared: true})
						c.must(err)
						c.Sleep(hold)
						c.must(l.Release())
					}
				})
				c.Sleep(hold / 4)
			}
			began := c.world.Now()
			if nodes[waiter].take(r); c.world.Now()-began > 3*hold {
				t.Errorf("host %d waited %v", waiter+1, c.world.Now()-began)
			}
		})
	}
}
