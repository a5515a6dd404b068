package lease

import (
	"bytes"
	"context"
	"errors"
	"math"
	"slices"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestOneOfTwoClonesGetsAHostID(t *testing.T) {
	for seed := range uint64(40) {
		simulate(t, seed, layout{}, func(c *cluster) {
			// The same name, and through one machine the same clock.
			a, b := c.boot(Options{}), c.boot(Options{})
			b.machine = a.machine
			var err error
			b.ls, err = open(a.machine, b.device, Options{})
			c.must(err)
			joined := 0
			together([]*node{a, b}, func(_ int, n *node) {
				n.device.Fate = func(sim.IO) sim.Fate {
					return sim.Fate{Delay: time.Duration(c.world.Rand.IntN(400)) * time.Millisecond}
				}
				if err := n.join(1); err == nil {
					joined++
				} else {
					c.wantErr(err, ErrNoHostID)
				}
			})
			if joined != 1 {
				t.Errorf("%d clones joined", joined)
			}
		})
	}
}

func TestHostsThatStartTogetherFillTheLockspace(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, seed, layout{hosts: 4}, func(c *cluster) {
			nodes := []*node{c.boot(Options{}), c.boot(Options{}), c.boot(Options{}), c.boot(Options{})}
			var ids []int
			together(nodes, func(_ int, n *node) {
				c.must(n.join(0))
				ids = append(ids, n.Health().ID)
			})
			if slices.Sort(ids); !slices.Equal(ids, []int{1, 2, 3, 4}) {
				t.Errorf("IDs are %v", ids)
			}
			late := c.boot(Options{})
			c.wantErr(late.join(0), ErrNoHostID)

			nodes[2].machine.Crash()
			began := c.world.Now() - nodes[2].member().Health().Age
			c.wantErr(late.join(0), ErrNoHostID)
			late = nodes[2].restart()
			c.must(late.join(0))
			if got, took := late.Health(), c.world.Now()-began; got.ID != nodes[2].Health().ID || took < deadTime {
				t.Errorf("got ID %d after %v, want the dead host's after %v", got.ID, took, deadTime)
			}
		})
	}
}

func TestHostReturnsToItsEarlierSlot(t *testing.T) {
	simulate(t, 1, layout{hosts: 200}, func(c *cluster) {
		n := c.boot(Options{})
		c.must(n.join(0))
		before := n.Health()
		c.must(n.Leave())
		n = c.boot(Options{})
		c.must(n.join(0))
		if after := n.Health(); after.ID != before.ID || after.Generation != 2 {
			t.Errorf("was host %d, is host %d generation %d", before.ID, after.ID, after.Generation)
		}
	})
}

func TestSlowClaimIsAbandonedWithNoFurtherWrite(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n, writes := c.boot(Options{IOTimeout: 5 * ioLimit}), 0
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write {
				writes++
			}
			return sim.Fate{Delay: 600 * time.Millisecond}
		}
		err := n.join(1)
		if c.Sleep(time.Minute); err == nil || writes != 1 {
			t.Errorf("got %v after %d writes, want an error after one", err, writes)
		}
	})
}

func TestShortTimeoutsSurviveALongJoinDelay(t *testing.T) {
	simulate(t, 1, layout{ioTimeout: 10 * time.Second}, func(c *cluster) {
		n, rival := c.boot(Options{IOTimeout: ioLimit}), c.boot(Options{})
		done := n.machine.Go(func() { c.must(n.join(1)) })
		c.Sleep(time.Second)
		c.wantErr(rival.join(1), ErrNoHostID)
		c.Await(done)
		if c.Sleep(time.Minute); n.Health().Err != nil {
			t.Error(n.Health().Err)
		}
	})
}

// Both claim generation 1, so a late write that freed the slot would be believed.
func TestCancelledJoinWritesNoMore(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.boot(Options{})
		ctx, cancel := context.WithCancel(background)
		var claim []byte
		c.Go(func() { c.Sleep(ioLimit); claim = bytes.Clone(c.slot(1)); cancel() })
		_, err := n.ls.Join(ctx, JoinOptions{HostID: 1, HostName: "h"})
		if c.wantErr(err, context.Canceled); !ondisk.DecodeSlot(claim).Held() || !bytes.Equal(c.slot(1), claim) {
			t.Errorf("the slot is %+v", ondisk.DecodeSlot(c.slot(1)))
		}
	})
}

// A rival's claim lands on a host with a long T, and publishes a short one.
func TestLateClaimWithShortTimeoutsIsNoticedInTime(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		slow, rival := c.boot(Options{IOTimeout: 10 * time.Second}), c.boot(Options{})
		rival.once(func(io sim.IO) bool { return io.Write }, sim.Fate{Delay: 2500 * time.Millisecond})
		rival.machine.Go(func() { c.wantErr(rival.join(2), blockio.ErrTimeout) })
		c.must(slow.join(2))
		r := slow.create("r")
		slow.take(r)
		c.Sleep(time.Second)
		c.join(1)[0].take(r)
		if h := slow.Health(); h.Err == nil || h.Grace > 0 {
			t.Errorf("the old holder may still run: %+v", h)
		}
	})
}

func TestRejoinWaitsForItsLastRenewal(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		n.device.Fate = func(io sim.IO) sim.Fate {
			switch {
			case !io.Write || ondisk.DecodeLeader(io.Bytes).Owner.Generation != 1:
				return sim.Fate{}
			case n.member().Health().Age < 7500*time.Millisecond:
				return sim.Fate{Err: syscall.EIO}
			}
			return sim.Fate{Delay: 900 * time.Millisecond}
		}
		c.Await(n.Context().Done())
		_, err := n.Rejoin(background, nil)
		c.must(err)
	})
}

func TestOutageShorterThanFiveTIsSurvived(t *testing.T) {
	const outage = 5*ioLimit - time.Millisecond
	for start := time.Duration(0); start < 2*ioLimit; start += 97 * time.Millisecond {
		for _, hang := range []bool{false, true} {
			simulate(t, 1, layout{}, func(c *cluster) {
				n := c.join(1)[0]
				c.Sleep(start)
				until := c.world.Now() + outage
				n.device.Fate = func(sim.IO) sim.Fate {
					if left := until - c.world.Now(); left > 0 && hang {
						return sim.Fate{Delay: left}
					} else if left > 0 {
						return sim.Fate{Err: syscall.EIO}
					}
					return sim.Fate{}
				}
				if c.Sleep(20 * ioLimit); n.Health().Err != nil {
					t.Errorf("outage from %v, hang %v: %v", start, hang, n.Health().Err)
				}
			})
		}
	}
}

func TestLossFollowsTheTimetable(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		l := n.take(r)
		waiter := n.machine.Go(func() {
			_, err := n.Acquire(background, r, AcquireOptions{})
			c.wantErr(err, ErrNotJoined)
		})
		n.device.Fate = failWrites
		for _, tc := range []struct {
			age             time.Duration
			failing, failed bool
		}{{5999, false, false}, {6000, true, false}, {7999, true, false}, {8001, true, true}} {
			c.Sleep(tc.age*time.Millisecond - n.member().Health().Age)
			if lost, h := l.Context().Err() != nil, n.Health(); h.Failing != tc.failing || lost != tc.failed {
				t.Errorf("at %d ms: lost %v, %+v", tc.age, lost, h)
			}
		}
		if grace := n.Health().Grace; grace != fence/2-time.Millisecond {
			t.Errorf("grace is %v", grace)
		}
		c.Await(waiter)
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write {
				t.Errorf("wrote at offset %d after failing", io.Offset)
			}
			return sim.Fate{}
		}
		c.wantErr(l.SetNote("x"), ErrNotJoined)
		c.wantErr(l.Release(), ErrNotJoined)
		c.wantErr(n.Leave(), ErrNotJoined)
	})
}

func TestHostFrozenInMidAcquireGrantsNothing(t *testing.T) {
	eachStep(t, layout{}, 7, func(c *cluster, step int) bool {
		nodes := c.join(2)
		r := nodes[0].create("r")
		reached := nodes[0].at(step, func(sim.IO) sim.Fate { nodes[0].machine.Freeze(2 * deadTime); return sim.Fate{} })
		var err error
		c.Await(nodes[0].machine.Go(func() { _, err = nodes[0].try(r) }))
		if *reached {
			c.wantErr(err, ErrNotJoined)
		}
		return *reached
	})
}

func TestStolenSlotLeavesNoGrace(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		editLeader(c.slot(1), func(l *ondisk.Leader) { l.Owner.Generation++ })
		stolen := bytes.Clone(c.slot(1))
		c.Sleep(2*ioLimit + 10*time.Millisecond)
		if h := n.Health(); !errors.Is(h.Err, ErrNotJoined) || h.Grace != 0 || !bytes.Equal(c.slot(1), stolen) {
			t.Errorf("got %+v", h)
		}
	})
}

func TestLateLeaveOfAnEarlierGenerationFreesNothing(t *testing.T) {
	simulate(t, 1, layout{hosts: 250}, func(c *cluster) { // too many for witnesses
		nodes := c.join(2)
		c.must(nodes[0].Leave())
		left := bytes.Clone(c.slot(1))
		c.must(nodes[0].join(1))
		r := nodes[0].create("r")
		nodes[0].take(r)
		copy(c.slot(1), left)
		began := c.world.Now()
		c.wantHeldBy(nodes[1].tryErr(r), 1)

		// The slot looks free, so a third host becomes the holder's twin.
		twin := c.boot(Options{})
		c.must(twin.join(1))
		twin.take(r)
		if took := c.world.Now() - began; took < 8*ioLimit+time.Minute {
			t.Errorf("the twin took the lease after %v", took)
		}
	})
}

func TestHolderWithAnUnusableSlotIsNeverDead(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		nodes[0].take(r)
		nodes[0].machine.Crash()
		editLeader(c.slot(1), func(l *ondisk.Leader) { l.Flags |= 2 })
		c.Sleep(5 * time.Minute)
		c.wantErr(nodes[1].tryErr(r), ErrUnsupported)
		c.wantErr(c.boot(Options{}).join(1), ErrUnsupported)
	})
}

func TestRejoinWaitsForOldHoldersAndStuckWrites(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		l := n.take(r)
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write {
				return sim.Fate{Delay: 30 * ioLimit}
			}
			return sim.Fate{}
		}
		c.Sleep(deadTime)
		n.device.Fate = nil
		ctx, cancel := context.WithCancel(background)
		c.Go(func() { c.Sleep(5 * ioLimit); cancel() })
		_, err := n.Rejoin(ctx, nil)
		c.wantErr(err, context.Canceled)
		c.wantErr(l.Release(), ErrNotJoined)
		_, err = n.Rejoin(background, nil)
		c.wantErr(err, blockio.ErrPending)

		// The late write may have replaced a successor's record, so it is waited out.
		c.Sleep(20 * ioLimit)
		began := c.world.Now()
		n.Host, err = n.Rejoin(background, nil)
		c.must(err)
		if took := c.world.Now() - began; took < deadTime || n.Health().Generation != 2 {
			t.Errorf("rejoined after %v as %+v", took, n.Health())
		}
		c.must(n.tryErr(r))
	})
}

func TestRejoinRefusesAnotherLockspace(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		c.wantErr(c.format(FormatOptions{}), ErrRefused)
		c.wantErr(c.format(FormatOptions{Force: true}), ErrRefused)
		n.Abandon(errors.New("test"))
		began := c.world.Now()
		c.must(c.format(FormatOptions{Force: true, Forget: true}))
		if took := c.world.Now() - began; took < deadTime {
			t.Errorf("formatted after watching for %v", took)
		}
		_, err := n.Rejoin(background, nil)
		c.wantErr(err, ErrNotLockspace)
	})
}

func TestLeaveIsRefusedWhileALeaseIsHeld(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		l := n.take(n.create("r"))
		c.wantHeldBy(n.Leave(), 1)
		c.must(l.Release())
		c.must(n.Leave())
		if h, err := n.ls.Host(1); err != nil || h.Liveness != HostFree {
			t.Errorf("got %+v, %v", h, err)
		}
	})
}

func TestDamagedFirstSlotShutsOutOnlyItsHost(t *testing.T) {
	simulate(t, 1, layout{hosts: 2}, func(c *cluster) {
		c.slot(1)[60] ^= 1
		n := c.boot(Options{})
		c.wantErr(n.join(1), ErrDamaged)
		if c.must(n.join(0)); n.Health().ID != 2 || n.ls.Info().Name != "jobs" {
			t.Errorf("got %+v in %+v", n.Health(), n.ls.Info())
		}
	})
}

func TestRivalsForASlotHaveTheSameGeneration(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		judge := c.boot(Options{})
		c.must(judge.join(2))
		r := judge.create("r")
		winner := c.boot(Options{})
		loser := winner.restart() // only that machine may have the ID again
		watch := func(n *node) {
			_, err := n.ls.Hosts()
			c.must(err)
		}

		// Two claims of generation 1 are cut short. Only the loser sees the first.
		ctx, cancel := context.WithCancel(background)
		c.world.After(time.Second, cancel)
		for _, first := range []bool{false, true} {
			n := c.start(winner.machine.Restart(), Options{IOTimeout: 3 * time.Second})
			if !first {
				n = winner.restart()
				n.once(func(io sim.IO) bool { return io.Write }, sim.Fate{Delay: 500 * time.Millisecond})
			}
			n.machine.Go(func() {
				_, err := n.ls.Join(ctx, JoinOptions{HostID: 1, HostName: "x", FenceTimeout: fence})
				c.wantErr(err, context.Canceled)
			})
		}
		c.Sleep(100 * time.Millisecond)
		watch(loser)
		c.Sleep(time.Second)
		watch(loser)
		watch(winner)
		c.Sleep(100 * time.Second)

		loser.once(func(io sim.IO) bool { return io.Write }, sim.Fate{Delay: 4200 * time.Millisecond})
		loser.machine.Go(func() { c.wantErr(loser.join(1), blockio.ErrTimeout) })
		c.must(winner.join(1))
		held := winner.take(r)
		for began := c.world.Now(); c.world.Now()-began < 5*time.Second && held.Context().Err() == nil; c.Sleep(50 * time.Millisecond) {
			if l, err := judge.try(r); err == nil {
				t.Errorf("two holders: tokens %d (context: %v) and %d; the winner has generation %d, and the slot %d",
					held.Token(), held.Context().Err(), l.Token(), winner.Health().Generation, ondisk.DecodeSlot(c.slot(1)).Owner.Generation)
				return
			}
		}
	})
}

// Without witnesses, the winner that a claim lands on is judged by the claim alone.
func TestClaimShowsCautiousTimeoutsUntilItIsConfirmed(t *testing.T) {
	simulate(t, 1, layout{hosts: 250, ioTimeout: 3 * ioLimit}, func(c *cluster) {
		type shown struct {
			unconfirmed bool
			io, fence   time.Duration
		}
		var got []shown
		n := c.boot(Options{IOTimeout: ioLimit})
		n.device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && io.Offset == 0 {
				s := ondisk.DecodeSlot(io.Bytes)
				got = append(got, shown{s.Unconfirmed, time.Duration(s.IOTimeout) * time.Second, time.Duration(s.FenceTimeout) * time.Second})
			}
			return sim.Fate{}
		}
		c.must(n.join(1))
		want := []shown{{true, 3 * ioLimit, time.Minute}, {false, ioLimit, fence}}
		if got = slices.Compact(got); !slices.Equal(got, want) {
			t.Errorf("the slot showed %+v, want %+v", got, want)
		}
	})
}

func TestTimeoutsThatALateClaimCouldCutAreRefused(t *testing.T) {
	simulate(t, 1, layout{hosts: 250}, func(c *cluster) { // too many for witnesses
		for id, want := range []error{nil, ErrInvalid} {
			o := JoinOptions{HostID: id + 1, HostName: "h", FenceTimeout: time.Duration(4+id) * time.Second}
			_, err := c.boot(Options{IOTimeout: 8 * ioLimit}).ls.Join(background, o)
			c.wantErr(err, want)
		}
	})
}

// Generation 0 would follow, and other hosts overlook a sharer that has it.
func TestNoJoinAfterTheLastGeneration(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{hosts: 2}, func(c *cluster) {
		editLeader(c.slot(1), func(l *ondisk.Leader) { l.Owner = ondisk.Owner{Host: 1, Generation: math.MaxUint64} })
		n := c.boot(Options{})
		c.wantErr(n.join(1), ErrDamaged)
		c.must(n.join(2))
	})
}
