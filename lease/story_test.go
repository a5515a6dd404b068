package lease

import (
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// puppet is a try whose I/O on the resource happens only when the story says.
type puppet struct {
	*node
	resource Resource
	stopAt   func(sim.IO) bool
	stopped  env.Bell
	resumed  env.Bell
	done     <-chan struct{}
	lease    *Lease
	err      error
}

// begins starts a try, which stops before its first read.
func (n *node) begins(r Resource, o AcquireOptions) *puppet {
	p := &puppet{node: n, resource: r, stopAt: anything}
	n.device.Fate = func(io sim.IO) sim.Fate {
		if io.Offset >= r.place().Offset && p.stopAt(io) {
			p.stopped.Ring()
			n.machine.Await(p.resumed.C())
			p.resumed.Take()
		}
		return sim.Fate{}
	}
	o.NoWait = true
	p.done = n.machine.Go(func() { p.lease, p.err = n.Acquire(background, r, o) })
	n.c.Await(p.stopped.C())
	return p
}

func anything(sim.IO) bool { return true }
func scan(io sim.IO) bool  { return !io.Write }
func commit(io sim.IO) bool {
	return io.Write && ondisk.Magic(io.Bytes) == ondisk.ResourceMagic
}

func phase1(io sim.IO) bool {
	b, _ := ondisk.DecodeBlock(io.Bytes)
	return io.Write && !commit(io) && b.Bal < b.Mbal
}

func phase2(io sim.IO) bool { return io.Write && !commit(io) && !phase1(io) }

// stallsBefore lets the host go on until it is about to do such an I/O.
func (p *puppet) stallsBefore(next func(sim.IO) bool) *puppet {
	p.c.Helper()
	p.stopAt = next
	p.stopped.Take()
	p.resumed.Ring()
	if p.c.Wait(env.Forever, p.stopped.C(), p.done); env.Closed(p.done) {
		p.c.Fatalf("host %d ended early, with %v", p.Health().ID, p.err)
	}
	return p
}

// does lets the host go on until such an I/O is done.
func (p *puppet) does(io func(sim.IO) bool) *puppet { return p.stallsBefore(io).steps() }

// steps does the I/O that the host has stopped before.
func (p *puppet) steps() *puppet { return p.stallsBefore(anything) }

func (p *puppet) finishes() error {
	p.device.Fate = nil
	p.resumed.Ring()
	p.c.Await(p.done)
	return p.err
}

func (p *puppet) wins(token uint64) *Lease {
	p.c.Helper()
	if p.c.must(p.finishes()); p.lease.Token() != token {
		p.c.Errorf("host %d has token %d, want %d", p.Health().ID, p.lease.Token(), token)
	}
	return p.lease
}

func (p *puppet) hasAccepted(host uint64) ondisk.Block {
	p.c.Helper()
	b := p.c.block(p.resource, uint64(p.Health().ID))
	if b.Value.Owner.Host != host {
		p.c.Errorf("host %d should have accepted host %d: %+v", p.Health().ID, host, b)
	}
	return b
}

func threeHosts(t *testing.T, story func(c *cluster, r Resource, h1, h2, h3 *node)) {
	for seed := range uint64(3) {
		simulate(t, seed, layout{}, func(c *cluster) {
			nodes := c.join(3)
			story(c, nodes[0].create("r"), nodes[0], nodes[1], nodes[2])
		})
	}
}

// In sanlock 3.8.5, hosts 1 and 2 both erase the decision, and host 3 wins too.
func TestScheduleAFailedSharerKeepsTheDecidingDblock(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		one, two := h1.begins(r, AcquireOptions{}), h2.begins(r, AcquireOptions{Shared: true})
		two.stallsBefore(phase1)
		one.does(phase2)
		two.does(phase2).steps().hasAccepted(1) // host 1 is chosen, and does not know
		one.does(phase1).hasAccepted(1)         // it has aborted, and starts again
		three := h3.begins(r, AcquireOptions{}).does(phase1)
		one.steps() // it aborts again
		c.wantHeldBy(two.finishes(), 1)
		two.hasAccepted(1)
		one.wins(1)
		c.wantHeldBy(three.finishes(), 1)
	})
}

// In every sanlock, host 3 runs ballot 2 again, erases its result and wins too.
func TestScheduleBDeciderTriesAgainAfterALateCommit(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		three := h3.begins(r, AcquireOptions{}).does(phase2)
		two := h2.begins(r, AcquireOptions{}).stallsBefore(commit) // of host 3, for lver 1
		c.must(three.wins(1).Release())

		one := h1.begins(r, AcquireOptions{}).does(phase2)
		c.wantHeldBy(h3.tryErr(r), 1) // host 3 has decided and committed lver 2
		held := one.wins(2)

		if two.steps(); c.leader(r).Lver != 1 {
			t.Fatalf("the late commit has not set the leader back: %+v", c.leader(r))
		}
		c.wantHeldBy(h3.tryErr(r), 1)
		c.wantHeldBy(two.finishes(), 1)
		c.must(held.Release())
		h3.begins(r, AcquireOptions{}).wins(3)
	})
}

// In sanlock 3.9.5 and 5.1.1, host 2 jumps to lver 4 while host 3 holds lver 3.
func TestScheduleCLateCommitSetsTheLeaderBackByTwo(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		one := h1.begins(r, AcquireOptions{}).does(phase2)
		two := h2.begins(r, AcquireOptions{}).stallsBefore(commit)
		c.must(one.wins(1).Release())
		c.must(h3.tryErr(r))
		held := h3.take(r)

		if two.steps(); c.leader(r).Lver != 1 || held.Token() != 3 {
			t.Fatalf("lver %d is held, under %+v", held.Token(), c.leader(r))
		}
		c.wantHeldBy(two.finishes(), 3)
		c.must(held.Release())
		h2.begins(r, AcquireOptions{}).wins(4)
	})
}

func TestDuelEndsWithAHostsOwnValueFromItsRivalsDblock(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		one := h1.begins(r, AcquireOptions{}).does(phase2)
		proposal := one.hasAccepted(1)
		c.Sleep(2 * time.Second) // a new proposal would have another timestamp
		two := h2.begins(r, AcquireOptions{}).does(phase2)
		for range 5 {
			one.does(phase1) // aborts host 2's phase 2
			two.does(phase1) // aborts host 1's phase 1
			two.does(phase2)
		}
		if mine, theirs := one.hasAccepted(1), two.hasAccepted(1); mine.Bal != proposal.Bal || theirs.Bal <= mine.Mbal {
			t.Fatalf("the highest ballot should be host 2's: %+v, %+v", mine, theirs)
		}
		if one.wins(1); c.leader(r).Timestamp != proposal.Value.Timestamp {
			t.Errorf("the leader is %+v, and the value was %+v", c.leader(r), proposal.Value)
		}
		c.wantHeldBy(two.finishes(), 1)
	})
}

func TestHostFarBehindCatchesUpInOneBallot(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, h3 *node) {
		one := h1.begins(r, AcquireOptions{}).does(phase1)
		two, three := h2.begins(r, AcquireOptions{}), h3.begins(r, AcquireOptions{})
		for range 20 {
			two.does(phase1)
			three.does(phase1)
		}
		top := c.block(r, 3).Mbal
		if got := c.block(r, 1).Mbal; got != 1 || top < 30*250 {
			t.Fatalf("host 1 is at ballot %d, and host 3 at %d", got, top)
		}
		one.does(phase1).steps()
		if one.stallsBefore(scan); c.block(r, 1).Bal != top-3+250+1 {
			t.Errorf("host 1's second ballot should follow %d, and reach phase 2: %+v", top, c.block(r, 1))
		}
		one.wins(1)
	})
}
