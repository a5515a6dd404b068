package lease

import (
	"context"
	"errors"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestExactlyOneOfSeveralTriesWins(t *testing.T) {
	simulate(t, 2, layout{}, func(c *cluster) {
		nodes := c.join(5)
		r := nodes[0].create("r")
		for round := range 500 {
			var won []*Lease
			together(nodes, func(_ int, n *node) {
				l, err := n.try(r)
				if _, held := errors.AsType[*HeldError](err); !held {
					c.must(err)
					won = append(won, l)
				}
			})
			if len(won) != 1 {
				t.Fatalf("round %d had %d winners", round, len(won))
			}
			c.must(won[0].Release())
		}
	})
}

func TestLocalWaitersAreServedInOrder(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		first := n.take(r)
		var order []int
		var tasks []<-chan struct{}
		for i := range 6 {
			tasks = append(tasks, n.machine.Go(func() {
				l := n.take(r)
				order = append(order, i)
				c.must(l.Release())
			}))
			c.Sleep(time.Millisecond)
		}
		c.wantHeldBy(n.tryErr(r), 1)
		c.must(first.Release())
		c.Await(tasks...)
		if !slices.Equal(order, []int{0, 1, 2, 3, 4, 5}) {
			t.Errorf("served in order %v", order)
		}
	})
}

func TestBusyHostDoesNotStarveARemoteWaiter(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		for range 3 {
			nodes[0].machine.Go(func() {
				for {
					l := nodes[0].take(r)
					c.Sleep(time.Second)
					c.must(l.Release())
				}
			})
		}
		c.Sleep(100 * time.Millisecond)
		if l := nodes[1].take(r); l.Token() > 3 {
			t.Errorf("the remote waiter got grant %d, want one of the first three", l.Token())
		}
	})
}

func TestTrySitsOutALocalRelease(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		l := n.take(r)
		n.at(2, func(sim.IO) sim.Fate { return sim.Fate{Delay: ioLimit / 2} })
		n.machine.Go(func() { c.must(l.Release()) })
		c.Sleep(time.Millisecond)
		c.must(n.tryErr(r))
	})
}

func TestCancellingAtAnyStepLeavesNothingHeld(t *testing.T) {
	eachStep(t, layout{}, 10, func(c *cluster, step int) bool {
		nodes := c.join(2)
		r := nodes[0].create("r")
		ctx, cancel := context.WithCancel(background)
		defer cancel()
		// A rival's ballot aborts phase 2, so that there is a proposal to take back.
		ios, reached := 0, false
		nodes[0].device.Fate = func(io sim.IO) sim.Fate {
			if ios++; ios == 6 {
				c.putBlock(r, 3, ondisk.Block{Mbal: 3, Lver: 1})
			}
			if ios == step {
				reached = true
				cancel()
			}
			return sim.Fate{}
		}
		l, err := nodes[0].Acquire(ctx, r, AcquireOptions{})
		if err == nil {
			c.must(l.Release())
		} else {
			c.wantErr(err, context.Canceled)
		}
		nodes[0].device.Fate = nil
		c.must(nodes[1].tryErr(r))
		c.must(nodes[0].tryErr(r))
		return reached
	})
}

func TestFaultAtAnyStepIsTroubleAndLeavesNothingHeld(t *testing.T) {
	for name, fate := range map[string]sim.Fate{
		"error":            {Err: syscall.EIO},
		"error that lands": {Err: syscall.EIO, Lands: true},
		"lands late":       {Delay: 3 * ioLimit},
	} {
		t.Run(name, func(t *testing.T) {
			eachStep(t, layout{}, 16, func(c *cluster, step int) bool {
				nodes := c.join(2)
				r := nodes[0].create("r")
				reached := nodes[0].at(step, func(sim.IO) sim.Fate { return fate })
				err := nodes[0].tryErr(r)
				if err == nil {
					err = nodes[0].tryErr(r) // as the last winner
				}
				if _, held := errors.AsType[*HeldError](err); held || *reached != (err != nil) {
					c.Errorf("fault reached: %v, but the result is %v", *reached, err)
				}
				c.Sleep(4 * ioLimit)
				nodes[0].device.Fate = nil
				c.must(nodes[1].tryErr(r))
				c.must(nodes[0].tryErr(r))
				return *reached
			})
		})
	}
}

func TestCrashAtAnyStepIsOutlasted(t *testing.T) {
	eachStep(t, layout{}, 9, func(c *cluster, step int) bool {
		nodes := c.join(2)
		r := nodes[0].create("r")
		reached := nodes[0].at(step, nodes[0].crash)
		nodes[0].machine.Go(func() { c.must(nodes[0].tryErr(r)) })
		c.Sleep(10 * time.Millisecond)
		began := c.world.Now()
		nodes[1].take(r)
		if took := c.world.Now() - began; took > deadTime+3*ioLimit {
			c.Errorf("the takeover took %v", took)
		}
		return *reached
	})
}

func TestDeadHoldersLeaseIsTakenOnlyAfterItsOwnTimeouts(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		slow, quick := c.boot(Options{IOTimeout: 3 * time.Second}), c.boot(Options{})
		var err error
		slow.Host, err = slow.ls.Join(background, JoinOptions{HostID: 1, HostName: "slow", FenceTimeout: 20 * time.Second})
		c.must(err)
		c.must(quick.join(2))
		r := slow.create("r")
		slow.take(r)
		slow.machine.Crash()
		renewed := c.world.Now() - slow.member().Health().Age
		const dead = 44 * time.Second
		c.Sleep(renewed + dead - c.world.Now() - time.Millisecond)
		c.wantHeldBy(quick.tryErr(r), 1)
		if s := quick.wantState(r, Exclusive); s.Holders[0].Liveness != HostFailing {
			t.Errorf("the holder is %s, want failing", s.Holders[0].Liveness)
		}
		c.Sleep(2*ioLimit + 10*time.Millisecond)
		quick.wantState(r, Expired)
		c.must(quick.tryErr(r))
	})
}

func TestSharersCountWhileTheyLive(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		sharing := ondisk.Block{Released: true, Shared: true, SharedGeneration: 1}
		// The sharer shows up only after the first read, as a torn read can have it.
		nodes[0].at(2, func(sim.IO) sim.Fate { c.putBlock(r, 2, sharing); return sim.Fate{} })
		c.wantHeldBy(nodes[0].tryErr(r), 2)
		c.wantHeldBy(nodes[0].tryErr(r), 2)
		nodes[0].wantState(r, Shared)
		nodes[1].machine.Crash()
		nodes[0].take(r)
		if !c.block(r, 2).Shared {
			t.Error("the dead sharer's sector was overwritten")
		}
	})
}

func TestTroubleIsNeverHeldAndWritesNothing(t *testing.T) {
	leader := func(edit func(*ondisk.Leader)) func(*cluster, Resource) {
		return func(c *cluster, r Resource) { editLeader(c.disk.Sector(r.place().Offset), edit) }
	}
	for name, tc := range map[string]struct {
		spoil func(*cluster, Resource)
		state State
		words string
	}{
		"flipped leader":  {func(c *cluster, r Resource) { c.disk.Sector(r.place().Offset)[50] ^= 1 }, Damaged, "checksum"},
		"flipped version": {func(c *cluster, r Resource) { c.disk.Sector(r.place().Offset)[6] ^= 1 }, Damaged, "checksum"},
		"flipped dblock":  {func(c *cluster, r Resource) { c.blockSector(r, 4)[0] ^= 1 }, Damaged, "dblock of host 4"},
		"newer version":   {leader(func(l *ondisk.Leader) { l.Version = 0x70000 }), Unsupported, "version is 7"},
		"unknown flag":    {leader(func(l *ondisk.Leader) { l.Flags |= 8 }), Unsupported, "flags 0x8"},
		"too many hosts":  {leader(func(l *ondisk.Leader) { l.NumHosts = 1 << 60 }), Damaged, "num_hosts"},
		"too few hosts":   {leader(func(l *ondisk.Leader) { l.NumHosts = 1 }), Free, "host ID 2 is above"},
		"owner off disk":  {leader(func(l *ondisk.Leader) { l.Owner.Host, l.Timestamp = 9999, 1 }), Damaged, "host ID 9999"},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				n := c.join(2)[1]
				r := n.create("r")
				tc.spoil(c, r)
				n.device.Fate = func(io sim.IO) sim.Fate {
					if io.Write && io.Offset >= align {
						t.Errorf("wrote at offset %d", io.Offset)
					}
					return sim.Fate{}
				}
				if _, err := n.Acquire(background, r, AcquireOptions{}); err == nil || !strings.Contains(err.Error(), tc.words) {
					t.Errorf("got %v, want an error about %q", err, tc.words)
				}
				n.wantState(r, tc.state)
			})
		})
	}
}

func TestReleaseLeavesAReformattedAreaAlone(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		fresh := c.leader(r)
		c.must(nodes[0].tryErr(r))
		stale := nodes[0].take(r)
		fresh.Encode(c.disk.Sector(r.place().Offset))
		clear(c.blockSector(r, 1))
		nodes[1].take(r)
		c.Sleep(100 * time.Millisecond) // a hold that has only just read the area does not read it again
		c.must(stale.Release())
		c.wantHeldBy(nodes[0].tryErr(r), 2)
	})
}

func TestWaiterRidesOutAShortOutage(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		l := nodes[0].take(r)
		done := nodes[1].machine.Go(func() { nodes[1].take(r) })
		c.Sleep(time.Second)
		nodes[1].device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Err: syscall.EIO} }
		c.Sleep(4 * ioLimit)
		nodes[1].device.Fate = nil
		c.must(l.Release())
		c.Await(done)
		c.wantHeldBy(nodes[0].tryErr(r), 2)
	})
}

func TestNoteAndProcessBelongToOneHold(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		l, err := nodes[0].Acquire(background, r, AcquireOptions{PID: 77, Command: "a-very-long-command-name"})
		c.must(err)
		c.must(l.SetNote("dump\x00ing"))
		c.wantErr(l.SetNote(strings.Repeat("x", MaxNote+1)), ErrTooLong)
		want := Holder{1, 1, HostLive, "clone", 77, "a-very-long-comm", "dump\x00ing", 0}
		if got := nodes[1].wantState(r, Exclusive).Holders; !slices.Equal(got, []Holder{want}) {
			t.Errorf("got %+v, want %+v", got, want)
		}
		c.must(l.Release())
		c.wantWords(l.SetNote("late"), "the lease was released")
		nodes[0].take(r)
		if got := nodes[1].wantState(r, Exclusive).Holders[0]; got.Note != "" || got.PID != 0 {
			t.Errorf("the next hold inherited %+v", got)
		}
	})
}
