package lease

import (
	"context"
	"errors"
	"fmt"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

const pauseTime = 3 * deadTime

// pause stops the node and its clock, and returns a function that waits until it runs again.
func (n *node) pause() (resumes func()) {
	at := n.c.world.Now() + pauseTime
	n.machine.Pause(pauseTime)
	return func() { n.c.Sleep(at - n.c.world.Now()) }
}

func (n *node) wantKilledWithin(d time.Duration, words string) {
	n.c.Helper()
	n.c.Sleep(d)
	if h := n.Health(); h.Grace != 0 {
		n.c.Errorf("its holders have %v left", h.Grace)
	}
	n.c.wantWords(context.Cause(n.Context()), words)
}

func TestPausedHostFindsThatItWasOvertaken(t *testing.T) {
	for _, tc := range []struct {
		shared, released bool
		holds            int
	}{{holds: 1}, {holds: 1, released: true}, {holds: 1, shared: true}, {holds: 1, shared: true, released: true}, {holds: 10 * grant.VerifyBatch, released: true}} {
		simulate(t, 1, layout{areas: tc.holds}, func(c *cluster) {
			a := c.join(1)[0]
			var r Resource
			for i := range tc.holds {
				r = a.create(fmt.Sprintf("r%03d", i))
				_, err := a.Acquire(background, r, AcquireOptions{Shared: tc.shared})
				c.must(err)
			}
			c.Sleep(deadTime)
			resumes := a.pause()
			b := c.boot(Options{}) // which a has never seen
			c.must(b.join(2))
			if l := b.take(r); tc.released {
				c.must(l.Release())
				c.must(b.Leave())
			}
			resumes()
			a.wantKilledWithin(grant.VerifyPeriod+100*time.Millisecond, "taken the lease over")
		})
	}
}

func TestPausedHostThatLostNothingGoesOn(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		_, err := nodes[0].Acquire(background, r, AcquireOptions{Shared: true})
		c.must(err)
		resumes := nodes[0].pause()
		c.Sleep(2 * deadTime)
		_, err = nodes[1].Acquire(background, r, AcquireOptions{Shared: true})
		c.must(err)
		resumes()
		c.Sleep(deadTime)
		c.must(nodes[0].Health().Err)
	})
}

func TestHostPausedAtAnyStepOfAValueUndoesNoLaterOne(t *testing.T) {
	eachStep(t, withValues(), 6, func(c *cluster, step int) bool {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r := a.create("r")
		l := a.take(r)
		var resumes func()
		reached := a.at(step, func(sim.IO) sim.Fate {
			resumes = a.pause()
			return sim.Fate{Delay: pauseTime * time.Duration(step%2)}
		})
		a.machine.Go(func() { _ = l.SetValue([]byte("a's")) })
		if c.Sleep(100 * time.Millisecond); !*reached {
			return false
		}
		c.must(b.take(r).SetValue([]byte("b's")))
		resumes()
		a.wantKilledWithin(2*time.Second, "")
		b.wantValue(r, "b's")
		return true
	})
}

func TestResumedHostWritesNothingToTheValue(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		l := nodes[0].take(r)
		resumes := nodes[0].pause()
		c.must(nodes[1].take(r).SetValue([]byte("b's")))
		resumes()
		nodes[0].device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && io.Offset >= align {
				t.Errorf("it writes at offset %d", io.Offset)
			}
			return sim.Fate{}
		}
		c.wantWords(l.SetValue([]byte("a's")), "taken the lease over")
		c.wantErr(l.Release(), ErrNotJoined)
	})
}

func TestClaimThatWasPausedDoesNotReplaceTheWinner(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		other := c.boot(Options{})
		c.must(other.join(2))
		r := other.create("r")
		a, b := c.boot(Options{}), c.boot(Options{})
		var resumes func()
		b.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && resumes == nil {
				resumes = b.pause()
				b.machine.Sleep(time.Microsecond)
			}
			return sim.Fate{}
		}
		done := b.machine.Go(func() { c.wantErr(b.join(1), ErrNoHostID) })
		c.Sleep(time.Second)
		c.must(a.join(1))
		a.take(r)
		c.Sleep(pauseTime - 4*time.Second)
		a.device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Delay: time.Hour} }
		resumes()
		c.Await(done)
		c.wantHeldBy(other.tryErr(r), 1)
	})
}

func TestLeaderThatLandsTwiceHidesNoTakeover(t *testing.T) {
	simulate(t, 1, layout{hosts: 64}, func(c *cluster) {
		nodes := c.join(3)
		a, b, third := nodes[0], nodes[1], nodes[2]
		r := a.create("r")
		_, err := a.Acquire(background, r, AcquireOptions{Shared: true})
		c.must(err)
		third.once(commit, sim.Fate{Twice: true, Delay: pauseTime - 2*time.Second})
		third.machine.Go(func() { _, _ = third.Acquire(background, r, AcquireOptions{Shared: true}) })
		c.Sleep(100 * time.Millisecond)
		third.machine.Crash()
		c.Sleep(time.Second)
		resumes := a.pause()
		b.take(r)
		resumes()
		a.wantKilledWithin(2*time.Second, "taken the lease over")
	})
}

func TestSlowTakeoverIsFoundAmongManyHolds(t *testing.T) {
	const holds = 20 * grant.VerifyBatch
	simulate(t, 1, layout{areas: holds, ioTimeout: 4 * time.Second}, func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		var r Resource
		for i := range holds {
			r = a.create(fmt.Sprintf("r%03d", i))
			a.take(r)
		}
		c.Sleep(time.Minute)
		a.machine.Pause(time.Minute)
		c.Sleep(time.Minute - 100*time.Millisecond)
		b.once(func(io sim.IO) bool { return io.Offset >= align && phase1(io) }, sim.Fate{Delay: 3500 * time.Millisecond})
		b.take(r)
		a.wantKilledWithin(2*time.Second, "taken the lease over")
	})
}

func TestPauseUsesUpTheGraceOfAHostThatHasFailed(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		a, b := c.boot(Options{}), c.boot(Options{})
		var err error
		a.Host, err = a.ls.Join(background, JoinOptions{HostID: 1, HostName: "a", FenceTimeout: 10 * time.Second})
		c.must(errors.Join(err, b.join(2)))
		r := a.create("r")
		a.take(r)
		a.Abandon(errors.New("it was told to"))
		resumes := a.pause()
		b.take(r)
		resumes()
		a.wantKilledWithin(2*grant.VerifyPeriod, "it was told to")
	})
}

// Nothing tells it of the pause, and its slot never shows that it is back.
func TestHostThatFailsRightAfterAPauseNoticesALaterTakeover(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		a, b := c.boot(Options{}), c.boot(Options{})
		var err error
		a.Host, err = a.ls.Join(background, JoinOptions{HostID: 1, HostName: "a", FenceTimeout: 20 * time.Second})
		c.must(errors.Join(err, b.join(2)))
		r := a.create("r")
		a.machine.Pause(time.Minute)
		c.Sleep(time.Minute)
		a.take(r)
		a.Abandon(errors.New("it was told to"))
		c.Sleep(4 * time.Second)
		if c.must(b.tryErr(r)); a.Health().Grace == 0 {
			t.Fatal("its holders had no time left anyway")
		}
		a.wantKilledWithin(2*grant.VerifyPeriod, "it was told to")
	})
}
