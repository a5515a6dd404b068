package lease

import (
	"context"
	"flag"
	"fmt"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

var seeds = flag.Uint64("seeds", 12, "how many random runs TestRandomFaultsNeverGiveTwoHolders makes")

// storm is hosts that contend for one name while their storage misbehaves.
type storm struct {
	*cluster
	calm   bool
	holder *node
	token  uint64
	grants int
}

func TestRandomFaultsNeverGiveTwoHolders(t *testing.T) {
	grants := 0
	for seed := range *seeds {
		simulate(t, seed, layout{areas: 1 + int(seed%2)}, func(c *cluster) {
			s := &storm{cluster: c}
			nodes := c.join(2 + int(seed%3))
			together(nodes, func(_ int, n *node) {
				n.device.Fate = func(sim.IO) sim.Fate { return s.fate(n) }
				for range 60 {
					s.act(n)
				}
			})
			// Once the faults stop, everyone gets a turn.
			s.calm = true
			c.Sleep(deadTime)
			for _, n := range nodes {
				s.rejoin(n)
				s.hold(n, n.take(n.create("r")))
			}
			grants += s.grants
		})
	}
	if least := 20 * int(*seeds); grants < least {
		t.Errorf("only %d grants were checked, want %d", grants, least)
	}
	t.Logf("%d seeds, %d grants", *seeds, grants)
}

func (s *storm) upTo(d time.Duration) time.Duration {
	return time.Duration(s.world.Rand.Int64N(int64(d)))
}

// fate stays within the assumption that a host's writes land before it is dead.
func (s *storm) fate(n *node) sim.Fate {
	switch roll := s.world.Rand.IntN(2000); {
	case s.calm:
	case roll < 1:
		n.machine.Freeze(s.upTo(2 * deadTime))
	case roll < 6:
		return sim.Fate{Delay: ioLimit + s.upTo(fence-ioLimit)}
	case roll < 30:
		return sim.Fate{Err: syscall.EIO, Lands: roll%2 == 0}
	case roll < 70:
		return sim.Fate{Delay: s.upTo(ioLimit / 2)}
	case roll < 500:
		return sim.Fate{Delay: s.upTo(3 * time.Millisecond)}
	}
	return sim.Fate{}
}

func (s *storm) rejoin(n *node) {
	for n.Health().Err != nil {
		if h, err := n.Rejoin(background, nil); err == nil {
			n.Host = h
		}
		s.Sleep(ioLimit)
	}
}

// act does one thing at random. Errors are to be expected; only grants are judged.
func (s *storm) act(n *node) {
	s.rejoin(n)
	s.Sleep(s.upTo(2 * time.Millisecond))
	ctx, cancel := context.WithCancel(background)
	defer cancel()
	patience := []time.Duration{5 * time.Millisecond, time.Second, deadTime * 2}[s.world.Rand.IntN(3)]
	s.Go(func() { s.Wait(s.upTo(patience), ctx.Done()); cancel() })

	roll := s.world.Rand.IntN(20)
	if roll == 0 {
		_ = n.Delete(ctx, "r")
	} else if r, _, err := n.Create(ctx, "r"); err == nil {
		if l, err := n.Acquire(ctx, r, AcquireOptions{NoWait: roll%2 == 0}); err == nil {
			s.hold(n, l)
		}
	}
}

func (s *storm) hold(n *node, l *Lease) {
	// A frozen holder cannot be stopped, but it must be past its deadline.
	if s.holder != nil && s.holder.member.Health().Age <= deadTime {
		s.Fatalf("at %v hosts %d and %d both hold the lease", s.world.Now(), s.holder.Health().ID, n.Health().ID)
	}
	if l.Token() <= s.token {
		s.Fatalf("at %v token %d follows %d", s.world.Now(), l.Token(), s.token)
	}
	s.holder, s.token = n, l.Token()
	s.grants++
	if s.world.Rand.IntN(4) == 0 {
		_ = l.SetNote(fmt.Sprint(s.grants))
	}
	s.Sleep(s.upTo([]time.Duration{time.Millisecond, 5 * time.Millisecond, ioLimit}[s.world.Rand.IntN(3)]))
	if s.holder == n {
		s.holder = nil
	}
	_ = l.Release()
}

func TestOneSeedGivesOneRun(t *testing.T) {
	run := func(seed uint64) (ended time.Duration) {
		simulate(t, seed, layout{}, func(c *cluster) {
			s := &storm{cluster: c}
			together(c.join(3), func(_ int, n *node) {
				n.device.Fate = func(sim.IO) sim.Fate { return s.fate(n) }
				for range 20 {
					s.act(n)
				}
			})
			ended = c.world.Now()
		})
		return ended
	}
	if a, b, other := run(1), run(1), run(2); a != b || a == other {
		t.Errorf("seed 1 ended at %v and at %v, and seed 2 at %v", a, b, other)
	}
}
