package lease

import (
	"context"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// lateCommit puts back the leader that host 2 would have written for the last grant.
func (c *cluster) lateCommit(r Resource) {
	editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Timestamp, l.Writer.Host = 7, 2 })
}

func TestCloseFreesTheLeaseForOtherHosts(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		l := h1.take(r)
		if c.must(l.Close()); c.leader(r).Held() || l.Context().Err() == nil {
			t.Errorf("after Close the leader is %+v", c.leader(r))
		}
		c.must(h2.tryErr(r))
		c.must(l.Release()) // does nothing
		c.must(h1.Leave())
	})
}

func TestLateCommitAfterCloseIsNoHold(t *testing.T) {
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
				c.must(h1.take(r).Close())
				c.lateCommit(r)
				next(h1, r)
				c.Sleep(2 * linger)
				c.must(h3.tryErr(r))
			})
		})
	}
}

func TestCloseSetsItsFlagOnceTheStorageIsBack(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, _, _ *node) {
		c.must(h1.take(r).Close())
		failed := h1.at(2, failWrites)
		if c.Sleep(2 * linger); !*failed || c.block(r, 1).Released {
			t.Fatal("the second write should have failed")
		}
		if c.Sleep(time.Second); !c.block(r, 1).Released {
			t.Error("it was not tried again")
		}
	})
}

func TestCallerAfterCloseDoesNotJumpTheQueue(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		h2.queueUp(background, r, func(*Lease) {})
		c.Sleep(5 * time.Second)
		c.must(held.Close())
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
func TestCallerThatGivesUpAfterCloseKeepsToItsOwnSector(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		c.disk = c.world.NewDisk(512, 8*align, nil)
		c.must(c.format(FormatOptions{Hosts: 16, IOTimeout: ioLimit, SectorSize: sector}))
		nodes := c.join(16)
		h1, h2, h16 := nodes[0], nodes[1], nodes[15]
		r := h1.create("r")
		clear(c.disk.Sector(r.place().Offset + sector)) // the request record
		ondisk.NewResourceLeader(ondisk.Geometry{SectorSize: 512, Align: align}, "jobs", "r", 16).Encode(c.disk.Sector(r.place().Offset))

		c.must(h1.take(r).Close())
		h1.machine.Freeze(10 * time.Millisecond) // so that the release still lingers
		h16.share(r)
		_, err := h1.Acquire(&endsLate{Context: background}, r, AcquireOptions{})
		c.wantErr(err, context.Canceled)
		c.wantHeldBy(h2.tryErr(r), 16)
	})
}

func TestTryAfterClosePassesADeadWaiter(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		h2.queueUp(background, r, nil)
		h2.machine.Crash()
		c.Sleep(time.Minute)
		c.must(held.Close())
		c.must(h1.tryErr(r))
	})
}

// The waiter's ballot aborts the caller's, whose proposal is then seen through.
func TestCallerAfterCloseGivesWayToAWaiterThatHasBegun(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		held := h1.take(r)
		waiter := h2.queueUp(background, r, func(*Lease) {})
		c.Sleep(5 * time.Second)
		c.must(held.Close())
		one := h1.begins(r, AcquireOptions{}).does(phase2)
		for c.block(r, 2).Lver != 2 {
			c.Sleep(10 * time.Microsecond)
		}
		if c.wantHeldBy(one.finishes(), 2); !t.Failed() {
			c.Await(waiter)
		}
	})
}

// Its last read was under the lease, which kept the area from being deleted only until the close.
func TestCloseWritesNothingToAnAreaThatWasMadeAgain(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		c.must(nodes[0].take(r).Close())
		nodes[0].machine.Freeze(20 * time.Millisecond)
		c.must(nodes[1].Delete(background, "r"))
		next := nodes[1].create("next")
		if c.Sleep(time.Second); c.block(next, 1) != (ondisk.Block{}) {
			t.Errorf("the new resource has the old one's dblock: %+v", c.block(next, 1))
		}
	})
}
