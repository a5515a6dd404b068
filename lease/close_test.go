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
		failed := h1.at(1, failWrites)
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
