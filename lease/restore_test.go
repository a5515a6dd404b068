package lease

import (
	"bytes"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestRestoreStopsGrantsUntilOldHoldersAreGone(t *testing.T) {
	for _, cutOff := range []bool{false, true} {
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(2)
			a, b := nodes[0], nodes[1]
			r := a.create("r")
			restore := c.disk.Copy()
			a.cycle(r)
			a.cycle(r)
			held := a.take(r)
			c.Sleep(1100 * time.Millisecond)
			if cutOff {
				a.device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Delay: time.Hour} }
				b.wantState(r, Exclusive) // or no running host that can be heard knows the token
			}

			restore()
			c.wantErr(b.tryErr(r), ErrWentBack)
			b.rejoin()
			c.wantErr(b.Health().Recovering, ErrWentBack)
			if !cutOff {
				a.wantKilledWithin(0, "gone back in time")
				c.wantErr(held.Release(), ErrNotJoined)
				a.rejoin()
			}
			newcomer := c.boot(Options{})
			c.must(newcomer.join(3))
			c.wantErr(newcomer.tryErr(r), ErrWentBack)

			if l := newcomer.take(r); l.Token() <= held.Token() || cutOff && a.member().Health().Age <= deadTime {
				t.Errorf("token %d follows %d, whose host renewed %v ago", l.Token(), held.Token(), a.member().Health().Age)
			}
			b.wantTokenAbove("made later", held.Token())
		})
	}
}

// No slot shows this: the copy is newer than every renewal, or it is of another file.
func TestRestoreOfOneAreaIsNoticedByItsHolderAndByThoseWhoSawTheHold(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r, other := a.create("r"), a.create("other")
		restore := c.copyArea(r)
		held := a.take(r)
		c.wantHeldBy(b.tryErr(r), 1)
		restore()

		c.wantErr(b.tryErr(r), ErrWentBack)
		c.must(b.tryErr(other))
		a.wantKilledWithin(grant.VerifyPeriod+10*time.Millisecond, "no record of our hold")
		if l := b.take(r); l.Token() <= held.Token() || len(b.TakeWarnings()) != 1 {
			t.Errorf("token %d follows %d, or there was not one warning", l.Token(), held.Token())
		}
	})
}

func TestFreeResourceThatIsFormattedAgainKeepsItsTokensRising(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		restore := c.copyArea(r)
		n.cycle(r)
		token := n.cycle(r)
		restore()
		l, err := n.try(r)
		if c.must(err); l.Token() != token+1 || len(n.TakeWarnings()) != 1 {
			t.Errorf("token %d follows %d, or there was not one warning", l.Token(), token)
		}
	})
}

func (c *cluster) copyArea(r Resource) (restore func()) {
	var saved [][]byte
	for i := range int64(7) {
		saved = append(saved, bytes.Clone(c.disk.Sector(r.place().Offset+i*sector)))
	}
	return func() {
		for i, old := range saved {
			copy(c.disk.Sector(r.place().Offset+int64(i)*sector), old)
		}
	}
}

// keepsRejoining does what a mount does, whose holders take some time to exit.
func (n *node) keepsRejoining(exit time.Duration, held ...*Lease) {
	n.machine.Go(func() {
		n.machine.Await(n.Context().Done())
		n.machine.Sleep(exit)
		for _, l := range held {
			_ = l.Release()
		}
		for {
			if h, err := n.Rejoin(background, nil); err == nil {
				n.Host = h
				return
			}
			n.machine.Sleep(ioLimit / 2)
		}
	})
}

func TestNewcomerHearsOfARestoreFromAHostThatHasRemountedSinceTheCopy(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, seed, layout{}, func(c *cluster) {
			a := c.join(1)[0]
			r := a.create("r")
			restore := c.disk.Copy()
			c.must(a.Leave())
			c.must(a.join(1))
			a.cycle(r)
			held := a.take(r)
			c.Sleep(5*time.Second + c.world.UpTo(time.Second))
			a.keepsRejoining(300*time.Millisecond, held)
			restore()
			newcomer := c.boot(Options{})
			c.must(newcomer.join(2))
			newcomer.wantTokenAbove("r", held.Token())
		})
	}
}

// The resources are in another file, which is not restored.
func TestRestoredLockspaceRepeatsNoGeneration(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r := a.create("r")
		c.must(a.Leave())
		restore := c.disk.Copy()
		c.must(a.join(1))
		held, was := a.take(r), a.Health().Generation
		c.Sleep(3 * time.Second)
		keep := c.copyArea(r)
		a.keepsRejoining(0, held)
		b.keepsRejoining(0)
		restore()
		keep()
		c.Sleep(10 * time.Minute)
		if err := b.tryErr(r); err != nil {
			t.Errorf("generation %d, then %d; ten minutes later: %v", was, a.Health().Generation, err)
		}
	})
}

func TestLateClaimIsNotTakenForARestore(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		other, a, loser := c.boot(Options{}), c.boot(Options{}), c.boot(Options{})
		c.must(other.join(2))
		r := other.create("r")
		loser.once(writeTo(0), sim.Fate{Delay: 30 * time.Second})
		c.wantErr(loser.join(1), blockio.ErrTimeout)
		c.must(a.join(1))
		c.must(a.Leave())
		c.must(a.join(0)) // it chooses the ID that it had
		a.keepsRejoining(0)
		c.Sleep(35 * time.Second)
		c.must(other.tryErr(r))
	})
}

// restoreAreaBesideSanlock undoes three grants while a sanlock host is joined, and returns the last token.
func (c *cluster) restoreAreaBesideSanlock() (n *node, r Resource, token uint64) {
	editLeader(c.slot(3), func(l *ondisk.Leader) { l.Owner, l.Timestamp = ondisk.Owner{Host: 3, Generation: 1}, 1 })
	n = c.join(1)[0]
	r = n.create("r")
	restore := c.copyArea(r)
	n.cycle(r)
	n.cycle(r)
	token = n.cycle(r)
	restore()
	return n, r, token
}

// It would go on with the next lver, and a late raise could then pass its hold.
func TestTokensRiseWithoutASkipWhileSanlockIsJoined(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n, r, token := c.restoreAreaBesideSanlock()
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && commit(io) && ondisk.DecodeLeader(io.Bytes).Lver > c.leader(r).Lver+1 {
				t.Errorf("lver %d follows %d", ondisk.DecodeLeader(io.Bytes).Lver, c.leader(r).Lver)
			}
			return sim.Fate{}
		}
		if got := n.cycle(r); got != token+1 {
			t.Errorf("token %d follows %d", got, token)
		}
	})
}

func TestNothingIsGrantedAfterARestoreWhileAnOlderHostGoesOn(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		generation := uint64(1)
		c.Go(func() {
			for ; c.world.Now() < 10*time.Minute; c.Sleep(time.Second) {
				editLeader(c.slot(3), func(l *ondisk.Leader) {
					l.Owner, l.Timestamp = ondisk.Owner{Host: 3, Generation: generation}, uint64(1+c.world.Now())
				})
			}
		})
		n := c.join(1)[0]
		r := n.create("r")
		restore := c.disk.Copy()
		token := n.cycle(r)
		c.Sleep(3 * time.Second)
		n.keepsRejoining(0)
		restore()
		c.Sleep(5 * time.Minute)
		c.wantWords(n.tryErr(r), "until host 3")
		generation++
		c.Sleep(5 * time.Second)
		n.wantTokenAbove("r", token)
	})
}

func TestRestoreUnderARenewalShowsInAnotherHostsSlot(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r := a.create("r")
		restore := c.disk.Copy()
		a.take(r)
		c.Sleep(4 * ioLimit)
		a.machine.Freeze(time.Hour)
		var restored env.Bell
		b.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write {
				b.device.Fate = nil
				restore()
				restored.Ring()
			}
			return sim.Fate{}
		}
		c.Await(restored.C())
		c.Sleep(10 * time.Millisecond)
		c.must(b.member().CheckSlot())
		c.wantErr(b.tryErr(r), ErrWentBack)
	})
}

func TestLastStepThatIsAbortedGivesNoOldToken(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n, r, token := c.restoreAreaBesideSanlock()
		n.device.Fate = func(io sim.IO) sim.Fate {
			if b, _ := ondisk.DecodeBlock(io.Bytes); phase2(io) && io.Offset > r.place().Offset && b.Lver == token {
				n.device.Fate = nil
				c.putBlock(r, 2, ondisk.Block{Lver: token, Mbal: b.Mbal + 1}) // a rival's phase 1
			}
			return sim.Fate{}
		}
		if got := n.cycle(r); got <= token {
			t.Errorf("token %d follows %d", got, token)
		}
	})
}
