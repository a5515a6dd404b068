package lease

import (
	"context"
	"errors"
	"slices"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// Time is simulated here, so these bounds do not depend on the machine.

// queueUp has the node wait for r in the background, and returns once it is in the queue.
func (n *node) queueUp(ctx context.Context, r Resource, then func(*Lease)) <-chan struct{} {
	done := n.machine.Go(func() {
		if l, err := n.Acquire(ctx, r, AcquireOptions{}); err == nil {
			then(l)
		}
	})
	n.c.Sleep(10 * time.Millisecond)
	return done
}

func (c *cluster) timed(fn func()) time.Duration {
	began := c.world.Now()
	fn()
	return c.world.Now() - began
}

func TestHostsAreServedInOrderOfArrival(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(5)
		r := nodes[0].create("r")
		held, arrival := nodes[0].take(r), []int{4, 2, 5, 3}
		var served, shown []int
		var tasks []<-chan struct{}
		for _, id := range arrival {
			tasks = append(tasks, nodes[id-1].queueUp(background, r, func(l *Lease) {
				served = append(served, id)
				c.Sleep(time.Second) // or all could be served between two looks of the try
				c.must(l.Release())
			}))
		}
		for _, w := range nodes[0].wantState(r, Exclusive).Waiters {
			shown = append(shown, w.HostID)
		}
		c.Sleep(time.Minute)
		c.must(held.Release())
		if _, held := errors.AsType[*HeldError](nodes[0].tryErr(r)); !held {
			t.Error("a try has jumped the queue")
		}
		if c.Await(tasks...); !slices.Equal(served, arrival) || !slices.Equal(shown, arrival) {
			t.Errorf("shown as %v and served as %v, want %v", shown, served, arrival)
		}
	})
}

func TestBusyHostsGetEqualShares(t *testing.T) {
	simulate(t, 1, layout{hosts: 8}, func(c *cluster) {
		nodes := c.join(8)
		r := nodes[0].create("r")
		grants, until := make([]int, len(nodes)), c.world.Now()+time.Second
		together(nodes, func(i int, n *node) {
			for ; c.world.Now() < until; grants[i]++ {
				l := n.take(r)
				c.Sleep(200 * time.Microsecond)
				c.must(l.Release())
			}
		})
		if least := slices.Min(grants); least < 30 || least < slices.Max(grants)*9/10 {
			t.Errorf("grants by host: %v", grants)
		}
	})
}

func TestSilentWaitersHoldAFreeLeaseUpOnceAndBriefly(t *testing.T) {
	for name, first := range map[string]func(*node, Resource){
		"try":  func(n *node, r Resource) { n.c.must(n.tryErr(r)) },
		"wait": func(n *node, r Resource) { n.c.must(n.take(r).Release()) },
		"callers with little patience": func(n *node, r Resource) {
			for got := false; !got; {
				ctx, cancel := context.WithCancel(background)
				n.c.world.After(100*time.Millisecond, cancel)
				n.c.Await(n.queueUp(ctx, r, func(l *Lease) { got = l.Release() == nil }))
			}
		},
	} {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(5)
			r := nodes[0].create("r")
			held := nodes[0].take(r)
			nodes[1].queueUp(background, r, nil)
			thawed := nodes[2].queueUp(background, r, func(l *Lease) { c.must(l.Release()) })
			nodes[1].machine.Crash()
			nodes[2].machine.Freeze(3 * time.Second)
			c.must(held.Release())
			if took := c.timed(func() { first(nodes[3], r) }); took < 500*time.Millisecond || took > time.Second {
				t.Errorf("%s: held up for %v", name, took)
			}
			if took := c.timed(func() { c.must(nodes[4].tryErr(r)) }); took > 10*time.Millisecond {
				t.Errorf("%s: the next host was held up for %v", name, took)
			}
			c.Await(thawed)
		})
	}
}

func TestWaiterThatGivesUpHoldsNobodyUp(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		held := h1.take(r)
		ctx, cancel := context.WithCancel(background)
		done := h2.queueUp(ctx, r, nil)
		cancel()
		c.Await(done)
		c.must(held.Release())
		if took := c.timed(func() { c.must(h3.tryErr(r)) }); took > 10*time.Millisecond {
			t.Errorf("held up for %v", took)
		}
	})
}

func TestSanlockHostThatLostABallotIsLeftTimeToRetry(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		c.putBlock(r, 4, ondisk.Block{Mbal: 4, Lver: held.Token()})
		c.must(held.Release())
		if took := c.timed(func() { c.must(h1.take(r).Release()) }); took < 500*time.Millisecond || took > time.Second {
			t.Errorf("the lease was left free for %v", took)
		}
		if took := c.timed(func() { c.must(h2.tryErr(r)) }); took > 10*time.Millisecond {
			t.Errorf("it was left free again, for %v", took)
		}
	})
}

func TestLongWaitAndHoldCostLittle(t *testing.T) {
	for _, tc := range []struct {
		shared bool
		writes int
	}{{false, 1}, {true, 200}} {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(2)
			r := nodes[0].create("r")
			_, err := nodes[0].Acquire(background, r, AcquireOptions{Shared: tc.shared})
			c.must(err)
			holder, count := map[bool]int{}, map[bool]int{}
			for i, count := range []map[bool]int{holder, count} {
				nodes[i].device.Fate = func(io sim.IO) sim.Fate {
					if io.Offset >= align {
						count[io.Write]++
					}
					return sim.Fate{}
				}
			}
			for range 50 {
				nodes[1].queueUp(background, r, nil)
			}
			if c.Sleep(time.Minute); count[false] > 20*60 || count[true] > tc.writes || holder[false] > 4*61 || holder[true] > 0 {
				t.Errorf("shared %v: %d reads and %d writes in a minute; the holder did %d and %d", tc.shared, count[false], count[true], holder[false], holder[true])
			}
		})
	}
}

func TestManyDeadWaitersHoldAFreeLeaseUpForUnderASecond(t *testing.T) {
	for seed := range uint64(12) {
		simulate(t, seed, layout{hosts: 34, ioTimeout: 10 * time.Second}, func(c *cluster) {
			nodes := c.join(34)
			r := nodes[0].create("r")
			held := nodes[0].take(r)
			for _, n := range nodes[2:] {
				n.queueUp(background, r, nil)
				n.machine.Crash()
			}
			last := nodes[1].queueUp(background, r, func(*Lease) {})
			c.Sleep(time.Second + c.world.UpTo(time.Second))
			c.must(held.Release())
			if took := c.timed(func() { c.Await(last) }); took > time.Second {
				t.Errorf("held up for %v", took)
			}
		})
	}
}

func TestTryHearsAnyLiveWaiterAhead(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(4)
		r := nodes[0].create("r")
		nodes[0].share(r)
		nodes[1].queueUp(background, r, nil)
		nodes[2].queueUp(background, r, nil)
		nodes[1].machine.Crash()
		took := c.timed(func() {
			_, err := nodes[3].Acquire(background, r, AcquireOptions{NoWait: true, Shared: true})
			if _, held := errors.AsType[*HeldError](err); !held {
				t.Errorf("the try gave %v", err)
			}
		})
		if took > 500*time.Millisecond {
			t.Errorf("it took %v to hear the waiter behind the dead one", took)
		}
	})
}
