package lease

import (
	"fmt"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

const markOffset = align - sector

// markedMirrors returns three disks as direct init formats them.
func (c *cluster) markedMirrors() []*sim.Disk {
	disks := c.newMirrors()
	for i, mark := range diskset.NewMarks(c.Host, len(disks)) {
		mark.Encode(disks[i].Sector(markOffset))
	}
	return disks
}

// usedAlone returns a disk on which host 5 has had so many grants.
func (c *cluster) usedAlone(grants int) *sim.Disk {
	disk := c.newMirrors()[0]
	u := c.joined(5, disk)
	for range grants {
		c.must(u.take().Release())
	}
	c.must(u.Leave())
	return disk
}

// joined returns a host that was given the disks.
func (c *cluster) joined(id int, disks ...*sim.Disk) mirrorUser {
	c.Helper()
	u := c.given(disks...)
	c.must(u.join(id))
	return u
}

// joinedWithout is joined for a host on which one disk has that fate.
func (c *cluster) joinedWithout(id, disk int, fate func(sim.IO) sim.Fate, disks ...*sim.Disk) mirrorUser {
	c.Helper()
	u := c.given(disks...)
	u.paths[disk].Fate = fate
	c.must(u.join(id))
	return u
}

func (c *cluster) wantRefusal(err error, words string) {
	c.Helper()
	if c.wantErr(err, ErrDamaged); err != nil && !strings.Contains(err.Error(), words) {
		c.Errorf("got %q, want %q", err, words)
	}
}

func (c *cluster) wantComplete(disks []*sim.Disk) {
	c.Helper()
	for i, d := range disks {
		if mark, err := ondisk.DecodeMember(d.Sector(markOffset)); !mark.Complete {
			c.Errorf("disk %d has mark %+v: %v", i, mark, err)
		}
	}
}

func (c *cluster) forbidWrites(disk *sim.Disk) {
	disk.Landed = func(_ *sim.Device, off int64, _, _ []byte) { c.Errorf("a stranger was written at offset %d", off) }
}

func overwrite(disk, from *sim.Disk) {
	for off := int64(0); off < align; off += sector {
		copy(disk.Sector(off), from.Sector(off))
	}
}

func TestJoinRefusesWhatIsNotOneWholeSet(t *testing.T) {
	t.Parallel()
	type disks = []*sim.Disk
	adopted := func(c *cluster) disks {
		d := c.newMirrors()
		c.must(c.joined(4, d...).Leave())
		return d
	}
	for _, tc := range []struct {
		name, words string
		disks       func(c *cluster, set disks) disks
	}{
		{"one member", "one of the resource's 3 disks", func(_ *cluster, d disks) disks { return d[:1] }},
		{"a part", "one of the resource's 3 disks", func(_ *cluster, d disks) disks { return d[:2] }},
		{"one more", "one of the resource's 3 disks", func(c *cluster, d disks) disks { return append(d, c.newMirrors()[0]) }},
		{"two sets", "another set", func(c *cluster, d disks) disks { return append(d[:2], c.markedMirrors()[2]) }},
		{"a fresh disk", "not formatted with", func(c *cluster, d disks) disks { return append(d[:2], c.newMirrors()[2]) }},
		{"two fresh disks", "not formatted with", func(c *cluster, d disks) disks { return append(c.newMirrors()[:2], d[2]) }},
		{"a used disk", "not formatted with", func(c *cluster, d disks) disks { return append(d[:2], c.usedAlone(1)) }},
		{"a disk twice", "the same disk", func(_ *cluster, d disks) disks { return append(d[:2], d[0]) }},
		{"a member that was used alone", "lver 1", func(c *cluster, d disks) disks {
			copy(d[0].Sector(0), c.usedAlone(1).Sector(0))
			return d
		}},
	} {
		for origin, set := range map[string]func(*cluster) disks{"formatted": (*cluster).markedMirrors, "adopted": adopted} {
			t.Run(tc.name+", "+origin, func(t *testing.T) {
				simulate(t, 1, layout{}, func(c *cluster) {
					given := tc.disks(c, set(c))
					for _, d := range given {
						c.forbidWrites(d)
					}
					c.wantRefusal(c.given(given...).join(1), tc.words)
				})
			})
		}
	}
}

func TestUnmarkedDiskThroughTwoPathsIsRefused(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		d := c.newMirrors()
		c.wantRefusal(c.given(d[0], d[0], d[1]).join(1), "the same disk")
		c.must(c.joined(1, d...).take().Release())
	})
}

func TestUsedDiskIsNotAdoptedWithFreshOnes(t *testing.T) {
	t.Parallel()
	// After one grant on each side, only the owners differ.
	for _, grants := range []int{1, 7} {
		simulate(t, 1, layout{}, func(c *cluster) {
			d := append(c.newMirrors()[:2], c.usedAlone(grants))
			c.forbidWrites(d[2])
			c.wantRefusal(c.given(d...).join(2), "have not been one set")
			unsure := c.joinedWithout(2, 0, fail, d...)
			_, err := unsure.try(AcquireOptions{})
			c.wantRefusal(err, "only the remaining disk")

			c.joinedWithout(1, 2, fail, d...).take()
			c.wantRefusal(c.given(d...).join(3), "have not been one set")
			if _, err := unsure.try(AcquireOptions{}); err == nil {
				c.Error("two holders")
			}
			unsure.paths[0].Fate = nil
			_, err = unsure.try(AcquireOptions{})
			c.wantHeldBy(err, 1)
		})
	}
}

func TestMemberByItselfGivesNoLease(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]byte{"sound mark": 0, "damaged mark": 1} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				s, r := c.indexedDisks()
				c.must(s.boot(-1).join(1))
				c.disk.Sector(s.first + markOffset)[300] ^= damage
				n := c.boot(Options{})
				c.must(n.join(2))
				r, err := n.ls.Lookup(r.Name())
				c.must(err)
				_, err = n.Host.Acquire(background, r, AcquireOptions{})
				c.wantRefusal(err, "with -r")
				c.wantRefusal(n.Delete(background, r.Name()), "with -r")
				status, err := n.ls.Inspect(r)
				c.must(err)
				c.wantRefusal(status.Problem, "with -r")
			})
		})
	}
}

func TestDiskThatIsMarkedMeanwhileGivesNoMoreLeases(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		d := c.newMirrors()
		alone := c.joined(1, d[0])
		alone.ls.sanlock().AssumeWhole(alone.resource.r)
		c.joined(2, d...)
		_, err := alone.try(AcquireOptions{})
		c.wantRefusal(err, "one of the resource's 3 disks")
	})
}

func TestIndexedResourceIsSeenToBeWholeOnce(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		n := c.join(1)[0]
		r := n.create("r")
		reads := n.ioOf(r, func() {
			for range 3 {
				l, err := n.Host.Acquire(background, r, AcquireOptions{})
				c.must(err)
				c.must(l.Release())
				c.Sleep(time.Minute)
			}
		})
		if strings.Count(reads, fmt.Sprint("r", markOffset/sector)) != 1 {
			c.Error(reads)
		}
	})
}

func TestStrangerThatComesLaterIsNeitherCountedNorWritten(t *testing.T) {
	t.Parallel()
	for name, stranger := range map[string]func(*cluster, []*sim.Disk) *sim.Disk{
		"fresh":          func(c *cluster, _ []*sim.Disk) *sim.Disk { return c.newMirrors()[0] },
		"used":           func(c *cluster, _ []*sim.Disk) *sim.Disk { return c.usedAlone(3) },
		"of another set": func(c *cluster, _ []*sim.Disk) *sim.Disk { return c.markedMirrors()[2] },
		"a copy":         func(_ *cluster, d []*sim.Disk) *sim.Disk { return d[0] },
	} {
		for _, when := range []string{"missing at the join", "fails", "gives no sign"} {
			t.Run(name+", "+when, func(t *testing.T) {
				simulate(t, 1, layout{}, func(c *cluster) {
					d := c.markedMirrors()
					u := c.given(d...)
					if when == "missing at the join" {
						u.paths[2].Fate = fail
					}
					if c.must(u.join(1)); when == "fails" {
						u.paths[2].Fate = failWrites
					}
					c.must(u.take().Release())
					c.Sleep(time.Second)
					overwrite(d[2], stranger(c, d))
					c.forbidWrites(d[2])
					u.paths[2].Fate = nil
					c.must(u.take().Release())
					c.Sleep(time.Second)
					u.paths[0].Fate = fail
					_, err := u.try(AcquireOptions{})
					c.wantErr(err, syscall.EIO)
				})
			})
		}
	}
}

func TestSetIsAdoptedWithoutOneDisk(t *testing.T) {
	t.Parallel()
	for _, fate := range []func(sim.IO) sim.Fate{hang, fail} {
		simulate(t, 1, layout{}, func(c *cluster) {
			d := c.newMirrors()
			u := c.joinedWithout(1, 2, fate, d...)
			if took := c.timed(func() { c.must(u.take().Release()) }); took > 20*time.Millisecond {
				c.Errorf("a cycle took %v", took)
			}
			c.wantRefusal(c.given(d[0]).join(2), "one of the resource's 3 disks")
			c.Sleep(2 * ioLimit)
			u.paths[2].Fate = nil
			c.must(u.take().Release())
			c.Sleep(time.Second)
			c.wantComplete(d)
			u.paths[0].Fate = fate
			c.must(u.take().Release())
		})
	}
}

func TestDisksThatCannotBeReadKeepNoHostOut(t *testing.T) {
	t.Parallel()
	for _, fate := range []func(sim.IO) sim.Fate{hang, fail} {
		simulate(t, 1, layout{}, func(c *cluster) {
			d := c.newMirrors()
			u := c.given(d...)
			for _, path := range u.paths {
				path.Fate = fate
			}
			c.must(u.join(1))
			for _, path := range u.paths {
				path.Fate = nil
			}
			c.Sleep(2 * ioLimit)
			c.must(u.take().Release())
			c.wantComplete(d)
		})
	}
}

func TestHostsThatRaceToMarkASetInUseAllJoin(t *testing.T) {
	t.Parallel()
	for seed := range uint64(30) {
		simulate(t, seed, layout{}, func(c *cluster) {
			d := c.newMirrors()
			// This one marks nothing, like a host of an earlier release.
			old := c.given(d...)
			old.ls.sanlock().Give(nil)
			c.must(old.join(4))
			work := old.machine.Go(func() {
				for range 50 {
					c.must(old.takeUnlisted().Release())
				}
			})
			users := []mirrorUser{c.given(d...), c.given(d[2], d[0], d[1]), c.given(d[1], d[0], d[2])}
			together([]*node{users[0].node, users[1].node, users[2].node}, func(i int, n *node) {
				n.machine.Sleep(c.world.UpTo(3 * time.Millisecond))
				c.must(n.join(i + 1))
			})
			c.Await(work)
			for _, u := range users {
				c.must(u.take().Release())
			}
			c.wantComplete(d)
		})
	}
}

func TestMarkingSurvivesACrashAndItsLateWrite(t *testing.T) {
	t.Parallel()
	eachStep(t, layout{}, 6, func(c *cluster, step int) (reached bool) {
		d := c.newMirrors()
		first, writes := c.given(d...), 0
		for _, path := range first.paths {
			path.Fate = func(io sim.IO) sim.Fate {
				if !io.Write {
					return sim.Fate{}
				}
				if writes++; writes != step {
					return sim.Fate{}
				}
				reached = true
				c.world.After(0, first.machine.Crash)
				return sim.Fate{Delay: time.Minute}
			}
		}
		first.machine.Go(func() { _ = first.join(1) })
		c.Sleep(time.Second)
		reversed := slices.Clone(d)
		slices.Reverse(reversed)
		holder := c.joined(2, reversed...)
		c.wantComplete(d)
		l := holder.take()
		c.Sleep(2 * time.Minute)
		next := c.joined(3, d...)
		_, err := next.try(AcquireOptions{})
		c.wantHeldBy(err, 2)
		c.must(l.Release())
		c.must(next.take().Release())
		c.wantComplete(d)
		return reached
	})
}

func TestHolderIsKilledOnceMostOfItsDisksAreAnotherSets(t *testing.T) {
	t.Parallel()
	for name, format := range map[string]func(*cluster) []*sim.Disk{"with marks": (*cluster).markedMirrors, "without": (*cluster).newMirrors} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				d, fresh := c.markedMirrors(), format(c)
				u := c.joined(1, d...)
				held := u.take()
				c.Sleep(time.Second)
				overwrite(d[0], fresh[0])
				u.paths[1].Fate = fail
				if c.Sleep(2 * time.Second); held.Context().Err() != nil {
					c.Error("one stranger and one failure ended the lease")
				}
				u.paths[1].Fate = nil
				overwrite(d[1], fresh[1])
				u.wantKilledWithin(time.Second, "formatted while it was held")
			})
		})
	}
}

// takeUnlisted takes a resource that the host was not given, and so has not marked.
func (u mirrorUser) takeUnlisted() *Lease {
	l, err := u.lease(u.format.(*sanlock.Host).TakeUnlisted(background, u.resource.r, grant.Options{NoWait: true}))
	u.c.must(err)
	return l
}
