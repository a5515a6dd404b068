package lease

import (
	"errors"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// In these stories a link is cut for much longer than a lease lasts, and the
// host's kernel delivers a write when it is back.

const (
	outageTime  = 10 * deadTime
	smallSector = 512
	valueAt     = 3*align + ondisk.LVBSector*smallSector
)

// withValues has a value block, and room for entries in a second sector of the index.
func withValues() layout { return layout{sector: smallSector, areas: 20} }

// cutBefore cuts the node's link at the first I/O that matches, and runs work into that.
// It returns when the node is dead to others, with a function that waits for the link.
func (n *node) cutBefore(matches func(sim.IO) bool, work func()) (linkReturns func()) {
	c, backAt := n.c, time.Duration(0)
	n.device.Fate = func(io sim.IO) sim.Fate {
		if backAt == 0 && matches(io) {
			backAt = c.world.Now() + outageTime
		}
		return sim.Fate{Delay: max(0, backAt-c.world.Now())}
	}
	n.machine.Go(work)
	if c.Sleep(deadTime + 4*ioLimit); backAt == 0 {
		c.Fatal("the link was never cut")
	}
	return func() { c.Sleep(backAt + ioLimit - c.world.Now()) }
}

func (n *node) rejoin() {
	n.c.Helper()
	h, err := n.Rejoin(background, nil)
	n.c.must(err)
	n.Host = h
}

func (n *node) wantValue(r Resource, want string) {
	n.c.Helper()
	if got, err := n.ls.Value(n.own(r)); err != nil || string(got) != want {
		n.c.Errorf("at %v: the value is %q (%v), want %q", n.c.world.Now(), got, err, want)
	}
}

func (c *cluster) wantWords(err error, words string) {
	c.Helper()
	if err == nil || !strings.Contains(err.Error(), words) {
		c.Errorf("at %v: got %v, want %q", c.world.Now(), err, words)
	}
}

// takeByName starts over if the resource turns out to be deleted, as an open does.
func (n *node) takeByName(name string) *Lease {
	n.c.Helper()
	l, err := n.Acquire(background, n.create(name), AcquireOptions{})
	if errors.Is(err, ErrNotFound) {
		return n.take(n.create(name))
	}
	n.c.must(err)
	return l
}

func TestAnyLateWriteOfACreationOrDeletionLeavesOneHolder(t *testing.T) {
	for _, name := range []string{"x", "other"} {
		eachStep(t, withValues(), 25, func(c *cluster, step int) bool {
			nodes := c.join(2)
			a, b := nodes[0], nodes[1]
			floor := b.cycle(b.create(name))
			work := func() {
				if a.Delete(background, name) == nil {
					_, _, _ = a.Create(background, name) // it may fail, once the link is cut
				}
			}
			reached := false
			nthWrite := func(io sim.IO) bool {
				if io.Write && io.Offset >= align {
					step--
				}
				return step == 0
			}
			linkReturns := a.cutBefore(nthWrite, func() {
				work()
				reached, step = step <= 0, 0
			})

			held := b.takeByName("x")
			c.must(held.SetValue([]byte("b's")))
			linkReturns()
			a.rejoin()
			r := a.create("x")
			c.wantHeldBy(a.tryErr(r), 2)
			a.wantValue(r, "b's")
			c.must(held.Release())
			if again := a.takeByName(name); again.Token() <= floor || name == "x" && again.Token() <= held.Token() {
				c.Errorf("%q has token %d after %d and %d", name, again.Token(), floor, held.Token())
			}
			c.must(b.Health().Err)
			return reached
		})
	}
}

func TestSectorOfALateEntryStaysAsItIsUntilItsHostIsForgotten(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		neighbour := b.create("neighbour")
		a.cutBefore(writeTo(align+smallSector), func() { _, _, _ = a.Create(background, "x") })
		a.machine.Crash()

		c.wantWords(b.Delete(background, "neighbour"), "host 1 went silent")
		c.must(b.tryErr(neighbour))
		_, err := b.CreateHeld(background, "x", AcquireOptions{})
		c.wantErr(err, os.ErrExist)
		if r := b.create("y"); r.place().Offset != (3+smallSector/ondisk.EntrySize)*align {
			t.Errorf("y is at %d, and not in the next sector's first area", r.place().Offset)
		}
		c.Sleep(outageTime)
		c.must(c.forget(1))
		c.must(b.Delete(background, "neighbour"))
	})
}

func TestLateLedgerLowersNoToken(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		b.create("old")
		linkReturns := a.cutBefore(writeTo(align), func() { _ = a.Delete(background, "old") })
		r, token := b.create("r"), uint64(0)
		for range 20 {
			token = b.cycle(r)
		}
		c.must(b.Delete(background, "r"))
		linkReturns()
		newcomer := c.boot(Options{})
		c.must(newcomer.join(3))
		newcomer.wantTokenAbove("r", token)
	})
}

// lateValue has host 1 cut off as it writes "late" over "first".
func (c *cluster) lateValue(story func(a, b *node, r Resource, linkReturns func())) {
	nodes := c.join(2)
	r := nodes[0].create("r")
	l := nodes[0].take(r)
	c.must(l.SetValue([]byte("first")))
	story(nodes[0], nodes[1], r, nodes[0].cutBefore(writeTo(valueAt), func() {
		_ = l.SetValue([]byte("late")) // it times out
		_ = l.Release()
	}))
}

func (c *cluster) valueBlock() string {
	return strings.TrimRight(string(c.disk.Sector(valueAt)), "\x00")
}

func TestLateValueUndoesNoLaterOne(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		c.lateValue(func(a, b *node, r Resource, linkReturns func()) {
			l := b.take(r)
			c.must(l.SetValue([]byte("second")))
			if c.valueBlock() != "second" {
				t.Errorf("sanlock would read %q", c.valueBlock())
			}
			if linkReturns(); c.valueBlock() != "late" {
				t.Fatal("the late write did not land")
			}
			b.wantValue(r, "second")
			c.must(l.Release())

			a.rejoin()
			l = a.take(r)
			a.wantValue(r, "second")
			c.must(l.SetValue([]byte("third")))
			if b.wantValue(r, "third"); c.block512(r, 1).Journal.Home != 0 {
				t.Error("the value has not come back to its block")
			}
		})
	})
}

func (c *cluster) block512(r Resource, host uint64) ondisk.Block {
	b, _ := ondisk.DecodeBlock(c.disk.Sector(r.place().Offset + int64(ondisk.BlockSector(host))*smallSector))
	return b
}

func TestLateValueChangesNothingUnderASharer(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		c.lateValue(func(_, b *node, r Resource, linkReturns func()) {
			_, err := b.Acquire(background, r, AcquireOptions{Shared: true})
			c.must(err)
			b.wantValue(r, "first")
			linkReturns()
			b.wantValue(r, "first")
		})
	})
}

func TestSanlocksValueCountsWhileOursIsInASpare(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		c.lateValue(func(_, b *node, r Resource, _ func()) {
			b.cycle(r)
			copy(c.disk.Sector(valueAt), "sanlock's")
			b.wantValue(r, "sanlock's")
		})
	})
}

func TestLateValueMeetsNoOtherResource(t *testing.T) {
	simulate(t, 1, layout{sector: smallSector, areas: 1}, func(c *cluster) {
		c.lateValue(func(a, b *node, _ Resource, linkReturns func()) {
			c.must(b.Delete(background, "r"))
			_, _, err := b.Create(background, "next")
			c.wantWords(err, "host 1 went silent")
			linkReturns()
			a.rejoin()
			b.wantValue(b.create("next"), "")
		})
	})
}

func TestLostEntryIsAddedAlthoughTheFirstTryAtThatFails(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		linkReturns := a.cutBefore(writeTo(align+smallSector), func() { _, _, _ = a.Create(background, "x") })
		b.once(writeTo(align+smallSector), sim.Fate{Err: syscall.EIO})
		_, _, err := b.Create(background, "x")
		c.wantErr(err, syscall.EIO)
		b.takeByName("x")
		linkReturns()
		n := c.boot(Options{})
		c.must(n.join(3))
		r, err := n.ls.Lookup("x")
		if err == nil {
			_, err = n.Host.Acquire(background, r, AcquireOptions{NoWait: true})
		}
		c.wantHeldBy(err, 2)
	})
}

func TestValueIsSettledAlthoughTheFirstTryAtThatFails(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		c.lateValue(func(_, b *node, r Resource, linkReturns func()) {
			b.once(writeTo(valueAt+smallSector), sim.Fate{Err: syscall.EIO})
			c.wantErr(b.tryErr(r), syscall.EIO)
			b.take(r)
			b.wantValue(r, "first")
			linkReturns()
			b.wantValue(r, "first")
		})
	})
}

func TestSanlockMayWriteAValueThatTheBlockHadBefore(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		c.lateValue(func(_, b *node, r Resource, _ func()) {
			l := b.take(r)
			c.must(errors.Join(l.SetValue([]byte("second")), l.Release()))
			clear(c.disk.Sector(valueAt))
			copy(c.disk.Sector(valueAt), "first")
			b.wantValue(r, "first")
		})
	})
}

// A host that knows no tombstones can bring a resource back under such a write.
func TestHolderOfAnAreaThatHasLostItsNameIsKilledOnceAnotherHasIt(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		nodes[0].take(nodes[0].create("r"))
		nodes[0].create("later")
		clear(c.entry(0))
		c.Sleep(deadTime)
		c.must(nodes[0].Health().Err)
		nodes[1].create("r")
		nodes[0].wantKilledWithin(grant.VerifyPeriod+10*time.Millisecond, "another resource has its name")
	})
}

func TestValueIsNotReadWhileOurOwnWriteMayStillLand(t *testing.T) {
	simulate(t, 1, withValues(), func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		l := n.take(r)
		n.once(writeTo(valueAt), sim.Fate{Delay: 3 * ioLimit})
		c.wantErr(l.SetValue([]byte("late")), blockio.ErrTimeout)
		_, err := n.ls.Value(r)
		c.wantErr(err, blockio.ErrPending)
		c.Sleep(3 * ioLimit)
		n.wantValue(r, "late")
	})
}
