package lease

import (
	"fmt"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

// long is more than a holder trusts its last read for, and less than it takes to verify a hold.
const long = 100 * time.Millisecond

// ioOf lists the reads (r) and writes (w) of fn, as first sector + count.
func (n *node) ioOf(r Resource, fn func()) string {
	var list []string
	n.device.Fate = func(io sim.IO) sim.Fate {
		kind, count := map[bool]string{false: "r", true: "w"}[io.Write], len(io.Bytes)/sector
		if within := io.Offset - r.place().Offset; within >= 0 {
			list = append(list, fmt.Sprintf("%s%d+%d", kind, within/sector, count))
		} else if io.Offset >= align {
			list = append(list, fmt.Sprintf("%s-index+%d", kind, count))
		} else {
			list = append(list, fmt.Sprintf("%s-slot+%d", kind, count))
		}
		return sim.Fate{}
	}
	fn()
	return strings.Join(list, " ")
}

func TestUncontendedCycleDoesOnlyItsIO(t *testing.T) {
	for _, tc := range []struct {
		name               string
		hosts, id          int
		again, share, long bool
		want               string
	}{
		{name: "first", hosts: 5, id: 1, want: "r0+7 r-index+1 r-slot+1 w2+1 r0+7 w2+1 r0+7 w0+1 w0+1 w2+1"},
		{name: "last winner", hosts: 5, id: 1, again: true, want: "r0+7 r-index+1 r-slot+1 w2+1 r0+7 w0+1 w0+1 w2+1"},
		{name: "long hold", hosts: 5, id: 1, again: true, long: true, want: "r0+7 r-index+1 r-slot+1 w2+1 r0+7 w0+1 r0+3 w0+1 w2+1"},
		{name: "shared", hosts: 5, id: 1, again: true, share: true, want: "r0+7 r-index+1 r-slot+1 w2+1 r0+7 w2+1 r0+7 w0+1 w2+1 w2+1"},
		{name: "large area", hosts: 250, id: 1, again: true, want: "r0+3 r-index+1 r-slot+1 w2+1 r0+252 w0+1 w0+1 w2+1"},
		{name: "large area, high ID", hosts: 250, id: 250, again: true, want: "r0+1 r251+1 r-index+1 r-slot+1 w251+1 r0+252 w0+1 w0+1 w251+1"},
	} {
		simulate(t, 1, layout{hosts: tc.hosts}, func(c *cluster) {
			n := c.boot(Options{})
			c.must(n.join(tc.id))
			r := n.create("r")
			if tc.again {
				c.must(n.tryErr(r))
			}
			got := n.ioOf(r, func() {
				l, err := n.Acquire(background, r, AcquireOptions{Shared: tc.share})
				if c.must(err); tc.long {
					c.Sleep(long)
				}
				c.must(l.Release())
			})
			if got != tc.want {
				t.Errorf("%s:\ngot  %s\nwant %s", tc.name, got, tc.want)
			}
		})
	}
}

// A waiter follows the queue by the leader alone.
func TestContendedGrantCostsTheSameAtAnyQueueLength(t *testing.T) {
	for _, hosts := range []int{2, 8, 24} {
		simulate(t, 1, layout{hosts: hosts}, func(c *cluster) {
			nodes := c.join(hosts)
			r := nodes[0].create("r")
			var grants, writes, scans int
			from, until := c.world.Now()+time.Second/2, c.world.Now()+time.Second
			together(nodes, func(_ int, n *node) {
				counted := func() bool { return c.world.Now() >= from && c.world.Now() < until }
				n.device.Fate = func(io sim.IO) sim.Fate {
					switch {
					case !counted() || io.Offset < r.place().Offset:
					case io.Write:
						writes++
					case len(io.Bytes) > sector:
						scans++
					}
					return sim.Fate{}
				}
				for c.world.Now() < until {
					l := n.take(r)
					if c.Sleep(200 * time.Microsecond); counted() {
						grants++
					}
					c.must(l.Release())
				}
			})
			if grants < 250 || writes > 6*(grants+1) || scans > 5*grants {
				t.Errorf("%d hosts: %d grants took %d writes and %d scans", hosts, grants, writes, scans)
			}
		})
	}
}

// The last winner of a large area learns of the waiter only from its ballot.
func TestSmallFirstReadDoesNotJumpTheQueue(t *testing.T) {
	simulate(t, 1, layout{hosts: 250}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		held := nodes[0].take(r)
		nodes[1].queueUp(background, r, func(*Lease) {})
		c.Sleep(5 * time.Second)
		c.must(held.Release())
		c.wantHeldBy(nodes[0].tryErr(r), 2)
	})
}
