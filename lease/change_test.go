package lease

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

func TestRacingCreatorsGetOneResource(t *testing.T) {
	for seed := range uint64(10) {
		simulate(t, seed, layout{}, func(c *cluster) {
			nodes := c.join(4)
			made, found := 0, map[Resource]bool{}
			together(nodes, func(i int, n *node) {
				r, fresh, err := n.Create(background, "same")
				c.must(err)
				if found[nodes[0].own(r)] = true; fresh {
					made++
				}
				n.create(fmt.Sprint("own", i))
			})
			if all, err := nodes[0].ls.Resources(); made != 1 || len(found) != 1 || len(all) != 5 {
				t.Errorf("made %d times as %v; listed %v, %v", made, found, all, err)
			}
		})
	}
}

func TestCrashAtAnyStepOfAChangeKeepsNamesAndTokens(t *testing.T) {
	eachStep(t, layout{areas: 70}, 39, func(c *cluster, step int) bool {
		nodes := c.join(2)
		victim, survivor := nodes[0], nodes[1]
		old := survivor.create("r")
		c.must(survivor.tryErr(old))
		reached := victim.at(step, victim.crash)
		victim.machine.Go(func() {
			c.must(victim.Delete(background, "r"))
			victim.create("r")
		})
		c.Sleep(time.Second)

		l := survivor.takeByName("r")
		r := l.Resource()
		if all, err := survivor.ls.Resources(); len(all) != 1 || l.Token() <= 1 {
			c.Errorf("listed %v, %v; token %d", all, err, l.Token())
		}
		if old != r {
			_, err := survivor.Acquire(background, old, AcquireOptions{})
			c.wantErr(err, ErrNotFound)
		}
		return *reached
	})
}

func TestDeleteIsRefusedWhileHeldAndEndsWaits(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[0].create("r")
		l := nodes[0].take(r)
		c.wantHeldBy(nodes[0].Delete(background, "r"), 1)
		c.wantHeldBy(nodes[1].Delete(background, "r"), 1)
		c.must(l.Release())
		c.must(nodes[1].Delete(background, "r"))
		c.wantErr(nodes[0].tryErr(r), ErrNotFound)
		c.wantErr(nodes[0].Delete(background, "r"), ErrNotFound)
		_, err := nodes[0].ls.Inspect(r)
		c.wantErr(err, ErrNotFound)
	})
}

func TestResurrectedLeaderGivesNoLease(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		old := nodes[0].create("r")
		late := bytes.Clone(c.disk.Sector(old.place().Offset))
		c.must(nodes[1].Delete(background, "r"))
		nodes[1].take(nodes[1].create("r"))
		copy(c.disk.Sector(old.place().Offset), late)
		c.wantErr(nodes[0].tryErr(old), ErrNotFound)
	})
}

// A deletion leaves the leader valid. One host goes for it by an old Resource
// while another makes the name again, in the same area.
func TestRecreationUnderABallotGivesOneHolder(t *testing.T) {
	eachStep(t, layout{areas: 1}, 2, func(c *cluster, step int) bool {
		nodes := c.join(2)
		stale, maker := nodes[0], nodes[1]
		r := maker.create("r")
		maker.once(func(io sim.IO) bool { return io.Write && ondisk.Magic(io.Bytes) == ondisk.ClearedMagic }, sim.Fate{Err: syscall.EIO})
		c.must(maker.Delete(background, "r"))
		reached := stale.at(step, func(sim.IO) sim.Fate { return sim.Fate{Delay: 100 * time.Millisecond} })
		done := stale.machine.Go(func() {
			if _, err := stale.try(r); err == nil {
				c.Error("the old Resource gave a lease too")
			}
		})
		c.Sleep(20 * time.Millisecond)
		maker.take(maker.create("r"))
		c.Await(done)
		return *reached
	})
}

// Host 1 proposes itself and gives up, and host 2's commit of that is slow. By
// the time it lands, the resource has been used, deleted and made again.
func TestLateCommitFromAnAreasEarlierLifeHoldsNothing(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(3)
		r := nodes[2].create("r")
		nodes[0].at(6, func(sim.IO) sim.Fate { return sim.Fate{Err: syscall.EIO} })
		c.wantErr(nodes[0].tryErr(r), syscall.EIO)
		nodes[1].once(writeTo(r.place().Offset), sim.Fate{Delay: 200 * time.Millisecond})
		nodes[1].machine.Go(func() { _ = nodes[1].tryErr(r) })
		c.Sleep(20 * time.Millisecond)
		nodes[1].machine.Crash()
		for range 5 {
			c.must(nodes[2].tryErr(r))
		}
		c.must(nodes[2].Delete(background, "r"))
		nodes[2].create("r")
		if c.Sleep(time.Second); c.leader(r).Lver != 1 {
			t.Fatalf("the late commit did not land: %+v", c.leader(r))
		}
		l, err := nodes[2].try(r)
		if c.must(err); l.Token() <= 7 {
			t.Errorf("token %d follows 7", l.Token())
		}
	})
}

func TestWaiterForADeletedNameDoesNotHoldItsAreasNextOne(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		nodes := c.join(2)
		r := nodes[1].create("r")
		l := nodes[1].take(r)
		nodes[0].machine.Go(func() {
			_, err := nodes[0].Acquire(background, r, AcquireOptions{})
			c.wantErr(err, ErrNotFound)
		})
		c.Sleep(2 * time.Second)
		nodes[0].at(1, func(sim.IO) sim.Fate { return sim.Fate{Delay: 950 * time.Millisecond} }) // long enough to be passed
		c.Sleep(100 * time.Millisecond)
		c.must(l.Release())
		c.must(nodes[1].Delete(background, "r"))
		c.must(nodes[0].tryErr(nodes[1].create("other")))
	})
}

func TestCreateHeldIsTheFirstHolder(t *testing.T) {
	for seed := range uint64(5) {
		simulate(t, seed, layout{}, func(c *cluster) {
			nodes := c.join(2)
			nodes[0].device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Delay: 10 * time.Millisecond} }
			rival := nodes[1].machine.Go(func() {
				r, err := nodes[1].ls.Lookup("r")
				for ; err != nil; r, err = nodes[1].ls.Lookup("r") {
					c.Sleep(5 * time.Millisecond)
				}
				c.wantHeldBy(nodes[1].tryErr(r), 1)
			})
			_, err := nodes[0].CreateHeld(background, "r", AcquireOptions{})
			c.must(err)
			c.Await(rival)
			_, err = nodes[1].CreateHeld(background, "r", AcquireOptions{})
			c.wantErr(err, os.ErrExist)
		})
	}
}

func TestAreasAreReusedLastAndTokensRise(t *testing.T) {
	for _, rebuilt := range []bool{false, true} {
		simulate(t, 1, layout{areas: 3}, func(c *cluster) {
			n := c.join(1)[0]
			var token uint64
			for i := range 7 {
				r := n.create("r")
				l := n.take(r)
				if want := int64(3+i%3) * align; l.Token() <= token || r.place().Offset != want && (!rebuilt || i < 3) {
					t.Errorf("life %d: token %d after %d, at offset %d rather than %d", i, l.Token(), token, r.place().Offset, want)
				}
				token = l.Token()
				c.must(l.Release())
				c.must(n.Delete(background, "r"))
				if rebuilt {
					clear(c.disk.Sector(align)[256:]) // as sanlock's rebuild does
				}
			}
		})
	}
}

// A creation that was cut short has used lvers of which the ledger knows nothing.
func TestFreeAreaWithADamagedLeaderStartsAboveItsBlocks(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		n := c.join(1)[0]
		at := n.create("r").place().Offset
		c.must(n.Delete(background, "r"))
		ondisk.Block{Lver: 50, Mbal: 1}.Encode(c.disk.Sector(at + sector*int64(ondisk.BlockSector(1))))
		c.disk.Damage(at, 300)
		if token := n.take(n.create("r")).Token(); token <= 50 {
			t.Errorf("its token is %d", token)
		}
	})
}

func TestFullStorageAndReuseUnderAnotherName(t *testing.T) {
	simulate(t, 1, layout{areas: 1}, func(c *cluster) {
		n := c.join(1)[0]
		old := n.create("old")
		_, _, err := n.Create(background, "new")
		c.wantErr(err, ErrFull)
		c.must(n.Delete(background, "old"))
		n.take(n.create("new"))
		c.wantErr(n.tryErr(old), ErrNotFound)
	})
}

func TestIndexStaysLockedUntilAStuckEntryLands(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		nodes := c.join(2)
		nodes[0].device.Fate = func(io sim.IO) sim.Fate {
			if io.Write && io.Offset == align+sector {
				return sim.Fate{Delay: 4 * ioLimit}
			}
			return sim.Fate{}
		}
		if _, _, err := nodes[0].Create(background, "slow"); err == nil {
			t.Fatal("the write did not time out")
		}
		nodes[1].create("next")
		c.Sleep(5 * ioLimit)
		if all, err := nodes[1].ls.Resources(); len(all) != 2 {
			t.Errorf("listed %v, %v", all, err)
		}
	})
}

func TestNamesAreCheckedBeforeAnyIO(t *testing.T) {
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		longest := strings.Repeat("n", MaxResourceName)
		c.must(n.tryErr(n.create(longest)))
		c.must(n.tryErr(n.create("rindex_lease")))
		reached := n.at(1, failWrites)
		for name, want := range map[string]error{longest + "n": ErrTooLong, "": ErrInvalid, "a\x00": ErrInvalid} {
			_, _, err := n.Create(background, name)
			c.wantErr(err, want)
		}
		if *reached {
			t.Error("a bad name reached the disk")
		}
	})
}
