package lease

import (
	"slices"
	"testing"
	"time"
)

func TestRequestReachesOnlyTheHoldThatItWasFor(t *testing.T) {
	for requester := range 2 {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(2)
			holder, asker := nodes[0], nodes[requester]
			r, other := holder.create("r"), holder.create("other")
			var heard []bool
			hold := func(r Resource) *Lease {
				l, err := holder.Acquire(background, r, AcquireOptions{Requested: func(force bool) { heard = append(heard, force) }})
				c.must(err)
				return l
			}
			ask := func(r Resource, force bool, wantHost int, want ...bool) {
				c.Helper()
				id, err := asker.Request(asker.own(r), force)
				if c.Sleep(2*ioLimit + 10*time.Millisecond); err != nil || id != wantHost || !slices.Equal(heard, want) {
					t.Errorf("asked host %d (%v), which heard %v; want host %d and %v", id, err, heard, wantHost, want)
				}
			}
			ask(r, true, 0)
			l, bystander := hold(r), hold(other)
			ask(r, false, 1, false)
			ask(r, false, 1, false)
			ask(r, true, 1, false, true)
			ask(r, false, 1, false, true)
			c.must(l.Release())

			// The old request is still on disk when the host is called again.
			heard = nil
			hold(r)
			ask(other, false, 1, false)
			c.must(bystander.Downgrade())
			ask(other, true, 0, false)
		})
	}
}

func TestValueBlockIsRefusedWhereItWouldLieOutsideTheArea(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		l := n.take(r)
		_, err := n.ls.Value(r)
		c.wantErr(err, ErrNoValue)
		if got := n.ioOf(r, func() { c.wantErr(l.SetValue([]byte("x")), ErrNoValue) }); got != "" {
			t.Errorf("did %s", got)
		}
	})
}
