package lease

import (
	"bytes"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestSilentHostsIDStaysWithItsMachineUntilItIsForgotten(t *testing.T) {
	simulate(t, 1, layout{hosts: 2}, func(c *cluster) {
		nodes := c.join(2)
		c.wantWords(c.forget(1), "is alive")
		nodes[0].machine.Crash()
		c.Sleep(outageTime)
		other := c.boot(Options{})
		c.wantWords(other.join(1), "leasefs forget")
		c.wantWords(other.join(0), "leasefs forget")

		began := c.world.Now()
		if c.must(c.forget(1)); c.world.Now()-began < deadTime {
			t.Errorf("forgotten after watching for %v", c.world.Now()-began)
		}
		c.must(other.join(0))
		c.must(nodes[1].Health().Err)
	})
}

// Otherwise the old write would take the new life's SHARED mark away.
func TestKilledProcessKeepsItsIDUntilItsWritesHaveLanded(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		nodes[0].once(phase1OfAResource, sim.Fate{Delay: outageTime})
		_, err := nodes[0].try(r)
		nodes[0].machine.Crash()
		again := nodes[0].restart()
		c.wantWords(err, "did not answer")
		c.wantWords(again.join(1), "a write stuck in its kernel")
		c.Sleep(outageTime)
		c.must(again.join(1))
	})
}

func phase1OfAResource(io sim.IO) bool { return io.Offset >= 3*align && phase1(io) }

func TestHostThatComesBackFreesTheIDThatItLeftBehind(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(3)
		nodes[0].machine.Crash()
		nodes[1].machine.Crash()
		c.must(nodes[0].restart().join(0))
		c.Sleep(3 * deadTime)
		for id, want := range []Liveness{HostFree, HostDead} {
			if h, err := nodes[2].ls.Host(id + 1); err != nil || h.Liveness != want {
				t.Errorf("host %d is %v (%v), want %v", id+1, h.Liveness, err, want)
			}
		}
	})
}

// The winner's lease lasts longer than the claim says, and the winner cannot see the claim.
func TestLateClaimTakesNeitherTheWinnersTimeNorItsID(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		const long = 30 * ioLimit
		loser := c.claimsLate(4 * time.Second)
		winner := c.boot(Options{IOTimeout: long})
		c.must(winner.join(1))
		r := winner.create("r")
		winner.take(r)
		winner.machine.Freeze(time.Hour)
		if c.Sleep(3 * time.Second); !ondisk.DecodeSlot(c.slot(1)).Unconfirmed {
			t.Fatal("the late claim did not land")
		}

		judge := c.boot(Options{})
		c.must(judge.join(2))
		retried := loser.machine.Go(func() { c.wantWords(loser.join(1), "leasefs forget") })
		if judge.take(r); winner.member().Health().Age <= 8*long+fence {
			t.Errorf("taken %v after the last renewal", winner.member().Health().Age)
		}
		c.Await(retried)
	})
}

func TestLeavingThatLandsTwiceGivesNoIDAway(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		first := c.join(1)[0]
		c.must(first.Leave())
		left := bytes.Clone(c.slot(1))
		second := c.join(1)[0]
		second.machine.Crash()
		copy(c.slot(1), left)
		c.wantWords(first.join(1), "leasefs forget")
		again := second.restart()
		if c.must(again.join(1)); again.Health().Generation != 3 {
			t.Errorf("generation %d follows 2", again.Health().Generation)
		}
	})
}

func TestAnotherNamespaceCannotTellThatAKilledProcessHasEnded(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		nodes[0].once(phase1OfAResource, sim.Fate{Delay: outageTime})
		c.wantWords(nodes[0].tryErr(r), "did not answer")
		nodes[0].machine.Crash()
		contained := func() *node { return c.start(nodes[0].machine.Restart().Contain(), Options{}) }
		c.wantWords(contained().join(1), "another network namespace")
		c.Sleep(outageTime)
		nodes[0].machine.Reboot()
		c.must(contained().join(1))
	})
}

// mounted is a file on a network mount.
type mounted struct {
	blockio.Device
	share uint64
}

func (m mounted) Share() uint64 { return m.share }

func TestAnotherMountOfTheShareCannotWaitForAKilledProcessesWrites(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		machine := c.world.NewMachine()
		joinAndDie := func(share uint64) error {
			process := machine.Start()
			ls, err := open(process, mounted{c.disk.Attach(process), share}, Options{})
			c.must(err)
			defer process.Crash()
			_, err = ls.Join(background, JoinOptions{HostID: 1, HostName: "a", FenceTimeout: fence})
			return err
		}
		c.must(joinAndDie(40))
		c.wantWords(joinAndDie(41), "other mounts of the shares")
		c.must(joinAndDie(40))
		c.must(c.forget(1))
		c.must(joinAndDie(41))
	})
}

func TestFormattingWaitsForNoWriteThatItCannotSee(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		n.machine.Crash()
		c.wantWords(c.format(FormatOptions{Force: true}), "add --forget")
		again := n.machine.Restart()
		c.must(formatDevice(again, c.disk.Attach(again), FormatOptions{Force: true, Align: align}))
	})
}

func TestDirectTakesNoIDThatALateLeavingShowsFree(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		c.must(c.join(1)[0].Leave())
		left := bytes.Clone(c.slot(1))
		c.join(1)[0].machine.Crash()
		copy(c.slot(1), left)
		slot := ondisk.DecodeSlot(left)
		g, _ := slot.Geometry()
		plain := slots.Plain{Space: slots.NewSpace(c.Host, slots.Area{Device: c.disk.Attach(c.Host), Geometry: g, Name: "jobs"}, delta.Timeouts{IO: ioLimit, Fence: fence}), ID: 1, Slot: slot, IO: ioLimit}
		c.wantErr(plain.Join(background, slots.Config{Name: "direct", Timeouts: delta.Timeouts{IO: ioLimit}}), ErrNoHostID)
	})
}
