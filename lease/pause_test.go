package lease

import (
	"context"
	"fmt"
	"testing"
	"time"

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
	}{{holds: 1}, {holds: 1, released: true}, {holds: 1, shared: true}, {holds: 1, shared: true, released: true}, {holds: 10 * verifyBatch, released: true}} {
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
			a.wantKilledWithin(verifyPeriod+100*time.Millisecond, "taken the lease over")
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
