package lease

import (
	"bytes"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// Each story here is a fault that the storms found, cut down to what matters.

func TestLateCommitDoesNotDamageTheAreasNextResource(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(3)
		old := nodes[0].create("old")
		one := nodes[0].begins(old, AcquireOptions{}).does(phase2)
		two := nodes[1].begins(old, AcquireOptions{}).stallsBefore(commit)
		c.must(one.wins(1).Release())
		c.must(nodes[0].Delete(background, "old"))
		r := nodes[0].create("new")
		held := nodes[2].take(r)
		c.Sleep(100 * time.Millisecond)

		if two.steps(); c.leader(r).Name != "old" {
			t.Fatalf("the late commit did not land: %+v", c.leader(r))
		}
		c.wantErr(two.finishes(), ErrNotFound)
		c.must(held.Release())
		if l := nodes[0].take(r); l.Token() != held.Token()+1 || c.leader(r).Name != "new" {
			t.Errorf("token %d follows %d, under %+v", l.Token(), held.Token(), c.leader(r))
		}
	})
}

// claimsLate has a host try for ID 1 with a write that lands after the delay.
func (c *cluster) claimsLate(delay time.Duration) *node {
	loser := c.boot(Options{IOTimeout: ioLimit})
	loser.once(func(io sim.IO) bool { return io.Write }, sim.Fate{Delay: delay})
	loser.machine.Go(func() { c.wantErr(loser.join(1), blockio.ErrTimeout) })
	return loser
}

// The winner is frozen, so it cannot notice. The host that judges it has never
// seen its own record.
func TestLateClaimDoesNotShortenTheWinnersTimeouts(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		c.claimsLate(4 * time.Second)
		winner := c.boot(Options{})
		var err error
		winner.Host, err = winner.ls.Join(background, JoinOptions{HostID: 1, HostName: "w", FenceTimeout: 30 * time.Second})
		c.must(err)
		r := winner.create("r")
		winner.take(r)
		winner.machine.Freeze(time.Hour)
		c.Sleep(3 * time.Second)

		judge := c.boot(Options{})
		c.must(judge.join(2))
		if judge.take(r); winner.member().Health().Age <= 38*time.Second {
			t.Errorf("taken %v after the last renewal", winner.member().Health().Age)
		}
	})
}

// With the generation of the last holder, the next host would keep its hold alive.
// There are too many hosts here for witnesses, which would show that generation.
func TestLateClaimDoesNotBringAGenerationBack(t *testing.T) {
	simulate(t, 1, layout{hosts: 250}, func(c *cluster) {
		c.claimsLate(6 * time.Second)
		nodes := c.join(2)
		c.must(nodes[0].Leave())
		c.must(nodes[0].join(1))
		r := nodes[0].create("r")
		nodes[0].take(r)
		nodes[0].machine.Crash()
		if c.Sleep(3 * time.Second); ondisk.DecodeLeader(c.slot(1)).Owner.Generation != 1 {
			t.Fatal("the late claim did not land")
		}
		next := c.boot(Options{})
		c.must(c.forget(1))
		if c.must(next.join(1)); next.Health().Generation <= 3 { // forget has had one
			t.Errorf("generation %d came twice", next.Health().Generation)
		}
		c.must(nodes[1].tryErr(r))
	})
}

func TestFlippedTimeoutIsNeitherWaitedForNorRemembered(t *testing.T) {
	const highByteOfT = 175
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(3)
		r := nodes[0].create("r")
		nodes[0].take(r)
		nodes[0].machine.Crash()
		c.must(nodes[2].Leave())
		c.slot(1)[highByteOfT] ^= 0x40
		c.slot(3)[highByteOfT] ^= 0x40
		c.wantErr(c.boot(Options{}).join(3), ErrDamaged)
		c.wantHeldBy(nodes[1].tryErr(r), 1)

		c.slot(1)[highByteOfT] ^= 0x40
		c.Sleep(deadTime + 5*ioLimit)
		c.must(nodes[1].tryErr(r))
	})
}

func TestCreateHeldGivesNoLeaseThatHasExpired(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && io.Offset == align+sector {
				n.machine.Freeze(2 * deadTime)
			}
			return sim.Fate{}
		}
		c.Await(n.machine.Go(func() {
			_, err := n.CreateHeld(background, "r", AcquireOptions{})
			c.wantErr(err, ErrNotJoined)
		}))
	})
}

func TestResourceMadeAgainDuringACallIsNotDamaged(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		c.must(nodes[0].Delete(background, "r"))
		cleared := bytes.Clone(c.disk.Sector(r.place().Offset))
		nodes[1].device.Fate = func(io sim.IO) sim.Fate {
			if io.Offset == align+sector { // it has found the area cleared, and looks the name up
				nodes[1].device.Fate = nil
				nodes[0].create("r")
			}
			return sim.Fate{}
		}
		if c.must(nodes[1].tryErr(r)); ondisk.Magic(cleared) != ondisk.ClearedMagic {
			t.Error("the area was never cleared")
		}
	})
}

func TestHostFrozenAtTheEndOfItsJoinHasNotJoined(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.boot(Options{})
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && !ondisk.DecodeSlot(io.Bytes).Unconfirmed {
				n.device.Fate = func(sim.IO) sim.Fate { n.machine.Freeze(deadTime); return sim.Fate{} }
			}
			return sim.Fate{}
		}
		c.Await(n.machine.Go(func() {
			if n.join(1) == nil {
				t.Errorf("joined as %+v", n.Health())
			}
		}))
	})
}

// The first creation's holder has written no leader yet, so only the area shows that it was tried.
func TestCreationThatWasCutShortDoesNotLeaveItsLverToTheNext(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(2)
		nodes[0].device.Fate = func(io sim.IO) sim.Fate {
			if io.Offset == 3*align && commit(io) && ondisk.DecodeLeader(io.Bytes).Held() {
				nodes[0].machine.Crash()
				return sim.Fate{Delay: 2 * deadTime}
			}
			return sim.Fate{}
		}
		nodes[0].machine.Go(func() { _, _ = nodes[0].CreateHeld(background, "r", AcquireOptions{}) })
		c.Sleep(time.Second)
		c.must(nodes[1].ls.Forget(background, 1, nil)) // too soon, or the area would not be used
		r := nodes[1].create("r")
		held := nodes[1].take(r)
		c.Sleep(2 * deadTime)
		if late := c.leader(r); late.Owner.Host != 1 || held.Token() <= late.Lver {
			t.Errorf("host 2 holds lver %d, and the late commit is %+v", held.Token(), late)
		}
	})
}
