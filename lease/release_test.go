package lease

import (
	"context"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// lateCommit puts back the leader that host 2 would have written for the last grant.
func (c *cluster) lateCommit(r Resource) {
	editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Timestamp, l.Writer.Host = 7, 2 })
}

func TestReleaseFreesTheLeaseForOtherHosts(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		l := h1.take(r)
		if c.must(l.Release()); c.leader(r).Held() || l.Context().Err() == nil {
			t.Errorf("after Release the leader is %+v", c.leader(r))
		}
		c.must(h2.tryErr(r))
		c.must(l.Release()) // does nothing
		c.must(h1.Leave())
	})
}

func TestLateCommitAfterReleaseIsNoHold(t *testing.T) {
	cancelled, cancel := context.WithCancel(background)
	cancel()
	for name, next := range map[string]func(*node, Resource){
		"nothing follows": func(*node, Resource) {},
		"a caller that has given up": func(n *node, r Resource) {
			_, err := n.Acquire(cancelled, r, AcquireOptions{})
			n.c.wantErr(err, context.Canceled)
		},
		"a caller whose read fails": func(n *node, r Resource) {
			n.once(scan, sim.Fate{Err: context.DeadlineExceeded})
			n.c.wantErr(n.tryErr(r), context.DeadlineExceeded)
		},
		"the next grant": func(n *node, r Resource) {
			l, err := n.try(r)
			if n.c.must(err); l.Token() != 2 {
				t.Errorf("token %d follows 1", l.Token())
			}
			n.c.must(l.Release())
		},
	} {
		t.Run(name, func(t *testing.T) {
			threeHosts(t, func(c *cluster, r Resource, h1, _, h3 *node) {
				c.must(h1.take(r).Release())
				c.lateCommit(r)
				next(h1, r)
				c.Sleep(4 * time.Millisecond)
				c.must(h3.tryErr(r))
			})
		})
	}
}

func TestReleaseSetsItsFlagOnceTheStorageIsBack(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, _, _ *node) {
		l := h1.take(r)
		h1.once(func(io sim.IO) bool { return io.Offset >= align && phase2(io) }, sim.Fate{Err: syscall.EIO})
		if c.wantErr(l.Release(), syscall.EIO); c.leader(r).Held() || c.block(r, 1).Released {
			t.Fatal("the second write should have failed")
		}
		if c.Sleep(time.Second); !c.block(r, 1).Released {
			t.Error("it was not tried again")
		}
	})
}

func TestCallerAfterReleaseDoesNotJumpTheQueue(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		h2.queueUp(background, r, func(*Lease) {})
		c.Sleep(5 * time.Second)
		c.must(held.Release())
		c.wantHeldBy(h1.tryErr(r), 2)
	})
}

// endsLate is a context that ends just after the first look at it.
type endsLate struct {
	context.Context
	seen bool
}

func (c *endsLate) Err() error {
	if c.seen {
		return context.Canceled
	}
	c.seen = true
	return nil
}

// By the lockspace's sector size, host 1's dblock would cover those of hosts 15 to 22.
func TestCallerThatGivesUpAfterReleaseKeepsToItsOwnSector(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		c.disk = c.world.NewDisk(512, 8*align, nil)
		c.must(c.format(FormatOptions{Hosts: 16, IOTimeout: ioLimit, SectorSize: sector}))
		nodes := c.join(16)
		h1, h2, h16 := nodes[0], nodes[1], nodes[15]
		r := h1.create("r")
		clear(c.disk.Sector(r.place().Offset + sector)) // the request record
		ondisk.NewResourceLeader(ondisk.Geometry{SectorSize: 512, Align: align}, "jobs", "r", 16).Encode(c.disk.Sector(r.place().Offset))

		c.must(h1.take(r).Release())
		h16.share(r)
		_, err := h1.Acquire(&endsLate{Context: background}, r, AcquireOptions{})
		c.wantErr(err, context.Canceled)
		c.wantHeldBy(h2.tryErr(r), 16)
	})
}

func TestTryAfterReleasePassesADeadWaiter(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		h2.queueUp(background, r, nil)
		h2.machine.Crash()
		c.Sleep(time.Minute)
		c.must(held.Release())
		c.must(h1.tryErr(r))
	})
}

// In a large area the caller reads no tickets first. The waiter's ballot aborts the caller's, whose proposal is then seen through.
func TestCallerAfterReleaseGivesWayToAWaiterThatHasBegun(t *testing.T) {
	simulate(t, 1, layout{hosts: 250}, func(c *cluster) {
		nodes := c.join(2)
		h1, h2, r := nodes[0], nodes[1], nodes[0].create("r")
		held := h1.take(r)
		waiter := h2.queueUp(background, r, func(*Lease) {})
		c.Sleep(5 * time.Second)
		c.must(held.Release())
		one := h1.begins(r, AcquireOptions{}).does(phase2)
		for c.block(r, 2).Lver != 2 {
			c.Sleep(10 * time.Microsecond)
		}
		if c.wantHeldBy(one.finishes(), 2); !t.Failed() {
			c.Await(waiter)
		}
	})
}
