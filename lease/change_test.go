package lease

import (
	"bytes"
	"fmt"
	"strings"
	"testing"
	"time"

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
				if found[r] = true; fresh {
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
	eachStep(t, layout{}, 40, func(c *cluster, step int) bool {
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

		r := survivor.create("r")
		l := survivor.take(r)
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
		late := bytes.Clone(c.disk.Sector(old.at.Offset))
		c.must(nodes[1].Delete(background, "r"))
		nodes[1].take(nodes[1].create("r"))
		copy(c.disk.Sector(old.at.Offset), late)
		c.wantErr(nodes[0].tryErr(old), ErrNotFound)
	})
}

func TestAreasAreReusedLastAndTokensRise(t *testing.T) {
	for _, rebuilt := range []bool{false, true} {
		simulate(t, 1, layout{areas: 3}, func(c *cluster) {
			n := c.join(1)[0]
			var token uint64
			for i := range 7 {
				r := n.create("r")
				l := n.take(r)
				if want := int64(3+i%3) * align; l.Token() <= token || r.at.Offset != want && (!rebuilt || i < 3) {
					t.Errorf("life %d: token %d after %d, at offset %d rather than %d", i, l.Token(), token, r.at.Offset, want)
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
		for name, want := range map[string]error{longest + "n": ErrTooLong, "": ErrInvalid, ".x": ErrInvalid, "a/b": ErrInvalid, "a\nb": ErrInvalid, "a\x00": ErrInvalid} {
			_, _, err := n.Create(background, name)
			c.wantErr(err, want)
		}
		if *reached {
			t.Error("a bad name reached the disk")
		}
	})
}
