package lease

import (
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// Host 1 is chosen, but only host 2 learns of it. Its commit lands two grants
// later and sets the leader back, under a holder.
func TestLateCommitDoesNotFreeALaterHold(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(3)
		r := nodes[0].create("r")
		c.must(nodes[0].tryErr(r))
		late := c.leader(r)
		late.Timestamp, late.Writer = 7, ondisk.Owner{Host: 2, Generation: 1}
		c.must(nodes[2].tryErr(r))
		held := nodes[2].take(r)
		late.Encode(c.disk.Sector(r.place().Offset))

		c.wantHeldBy(nodes[1].tryErr(r), 3)
		c.wantHeldBy(nodes[0].tryErr(r), 3)
		c.must(held.Release())
		if l := nodes[1].take(r); l.Token() != held.Token()+1 {
			t.Errorf("token %d follows %d", l.Token(), held.Token())
		}
	})
}

func TestLateCommitOfAReleasedGrantIsNotAHold(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		c.must(nodes[0].tryErr(r))
		editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Timestamp, l.Writer.Host = 7, 2 })
		nodes[1].wantState(r, Free)
		if l := nodes[0].take(r); l.Token() != 2 {
			t.Errorf("host 1 got token %d; it had released 1", l.Token())
		}
	})
}

func TestStalledProposersValueIsAdoptedAndItStillWins(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		nodes[0].at(6, func(sim.IO) sim.Fate { return sim.Fate{Delay: 900 * time.Millisecond} })
		var l *Lease
		done := nodes[0].machine.Go(func() { l = nodes[0].take(r) })
		c.Sleep(10 * time.Millisecond)
		c.wantHeldBy(nodes[1].tryErr(r), 1)
		if leader := c.leader(r); leader.Owner.Host != 1 || leader.Writer.Host != 2 {
			t.Errorf("host 2 should have committed host 1: %+v", leader)
		}
		c.Await(done)
		if leader := c.leader(r); l.Token() != 1 || leader.Writer.Host != 1 {
			t.Errorf("host 1 should hold lver 1 by its own ballot: token %d, %+v", l.Token(), leader)
		}
	})
}

// Host 1 runs ballot 1 too if its first read missed every block. It has chosen
// itself by the time the last winner's ballot 1 lands.
func TestLastWinnersShortcutYieldsToHostOnesFirstBallot(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[1].create("r")
		c.must(nodes[1].tryErr(r))
		nodes[1].at(3, func(sim.IO) sim.Fate {
			c.putBlock(r, 1, ondisk.Block{Mbal: 1, Bal: 1, Lver: 2, Value: ondisk.Value{Owner: ondisk.Owner{Host: 1, Generation: 1}, Timestamp: 9}})
			return sim.Fate{}
		})
		c.wantHeldBy(nodes[1].tryErr(r), 1)
	})
}

// Others may have seen the flag and moved on, although no block shows it yet.
func TestLverThatWasGivenUpIsNeverClaimed(t *testing.T) {
	// Phase 2's write, which leaves no value behind, and its scan, which does.
	for _, failing := range []int{5, 6} {
		simulate(t, 1, layout{}, func(c *cluster) {
			n := c.join(1)[0]
			r := n.create("r")
			n.at(failing, func(sim.IO) sim.Fate { return sim.Fate{Err: syscall.EIO} })
			c.wantErr(n.tryErr(r), syscall.EIO)
			if b, l := c.block(r, 1), n.take(r); !b.Released || b.Lver != 1 || l.Token() != 2 {
				t.Errorf("gave up %+v, and then got token %d", b, l.Token())
			}
		})
	}
}

// sanlock formats the area anew while host 1 is stalled before its ballot. The
// new holder's lver is lower than host 1's, so only the leader gives it away.
func TestBallotAbortsWhenTheLeaderChanges(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		fresh := c.leader(r)
		c.must(nodes[1].tryErr(r))
		nodes[0].at(3, func(sim.IO) sim.Fate {
			fresh.Encode(c.disk.Sector(r.place().Offset))
			clear(c.blockSector(r, 2))
			nodes[1].take(r)
			return sim.Fate{}
		})
		c.wantHeldBy(nodes[0].tryErr(r), 2)
	})
}

// sanlock frees a leader that another host wrote only by its owner's RELEASED flag.
func TestFailedTryLeavesTheLeaseFreeForSanlock(t *testing.T) {
	threeHosts(t, func(c *cluster, r Resource, h1, h2, _ *node) {
		one := h1.begins(r, AcquireOptions{}).does(phase2)
		two := h2.begins(r, AcquireOptions{}).stallsBefore(commit)
		c.must(one.wins(1).Release())
		two.steps() // host 2's commit lands on the release; it stays stalled
		h1.device.Fate = func(io sim.IO) sim.Fate {
			if io.Offset >= r.place().Offset && phase1(io) {
				h1.once(func(io sim.IO) bool { return io.Offset >= r.place().Offset }, sim.Fate{Err: syscall.EIO})
			}
			return sim.Fate{}
		}
		c.wantErr(h1.tryErr(r), syscall.EIO)
		c.Sleep(time.Minute)
		if l, b := c.leader(r), c.block(r, 1); l.Held() && !b.Released {
			t.Errorf("held for sanlock: leader lver %d, owner %v, writer %v; dblock lver %d, not RELEASED", l.Lver, l.Owner, l.Writer, b.Lver)
		}
	})
}
