package lease

import (
	"errors"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestHoldersDeletionSparesWhatALaterHolderStored(t *testing.T) {
	kept, remade := 0, 0
	eachStep(t, layout{sector: 512}, 20, func(c *cluster, step int) bool {
		nodes := c.join(2)
		deleter, rival := nodes[0], nodes[1]
		r := deleter.create("r")
		l := deleter.take(r)
		c.must(l.SetValue([]byte("old")))
		// The rival has a whole turn while the deleter is held up, if it can.
		var turn <-chan struct{}
		reached := deleter.at(step, func(sim.IO) sim.Fate {
			turn = rival.machine.Go(func() {
				next := rival.takeByName("r")
				if value, err := rival.ls.Value(next.Resource()); len(value) > 0 || err != nil || next.Token() <= l.Token() {
					c.Errorf("the next holder has token %d and the value %q (%v)", next.Token(), value, err)
				}
				c.must(errors.Join(next.SetValue([]byte("new")), next.Release()))
			})
			deleter.machine.Wait(ioLimit/2, turn)
			return sim.Fate{}
		})
		c.must(l.Delete(background))
		if deleter.device.Fate = nil; !*reached {
			_, err := rival.ls.Lookup("r")
			c.wantErr(err, ErrNotFound)
			return false
		}
		c.Await(turn)
		now, err := rival.ls.Lookup("r")
		c.must(err)
		if value, err := rival.ls.Value(now); string(value) != "new" {
			c.Errorf("the value is %q (%v)", value, err)
		}
		if c.leader(now).Lver == l.Token()+1 {
			kept++
		} else {
			remade++
		}
		return true
	})
	if kept == 0 || remade == 0 {
		t.Errorf("the rival came first %d times, and last %d times", kept, remade)
	}
}

func TestSharersDeletionNeedsToBeTheOnlyOne(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		var leases []*Lease
		for _, n := range nodes {
			l, err := n.Acquire(background, r, AcquireOptions{Shared: true})
			c.must(err)
			leases = append(leases, l)
		}
		c.must(leases[0].Delete(background))
		c.wantHeldBy(nodes[0].tryErr(r), 2)
		c.must(leases[1].Delete(background))
		c.wantErr(nodes[0].tryErr(r), ErrNotFound)
	})
}
