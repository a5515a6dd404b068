package lease

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/repair"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// checker is a machine that runs check. It fails the test if it writes what it has not saved.
type checker struct {
	c       *cluster
	machine *sim.Host
	device  *sim.Device
	others  []repair.Volume
	options repair.Options
	saved   map[int64][]byte
	// before, if set, decides the fate of each write outside the index's lease.
	before func(sim.IO) sim.Fate
}

func (c *cluster) checker(repairs bool) *checker {
	k := &checker{c: c, machine: c.world.NewHost(), saved: map[int64][]byte{}}
	if repairs {
		k.options.Save = func(_ string, offset int64, old []byte) error {
			k.saved[offset] = slices.Clone(old)
			return nil
		}
	}
	k.device = c.disk.Attach(k.machine)
	k.device.Fate = func(io sim.IO) sim.Fate {
		if !io.Write || repairs && io.Offset/align == 2 && k.saved[io.Offset] == nil {
			return sim.Fate{}
		}
		if k.saved[io.Offset] == nil {
			c.Errorf("wrote offset %d without saving it", io.Offset)
		}
		if k.before != nil {
			return k.before(io)
		}
		return sim.Fate{}
	}
	return k
}

func (k *checker) try() (repair.Report, error) {
	return repair.Run(background, k.machine, append([]repair.Volume{{Path: "disk", Device: k.device}}, k.others...), k.options)
}

// want runs the check, whose findings must have these words, one each.
func (k *checker) want(words ...string) {
	k.c.Helper()
	r, err := k.try()
	k.c.must(err)
	ok := len(r.Findings) == len(words)
	for i := 0; ok && i < len(words); i++ {
		f := r.Findings[i]
		ok = strings.Contains(fmt.Sprintf("%s: %s%s", f.Record, f.Done, f.Steps), words[i])
	}
	if !ok {
		k.c.Errorf("at %v: found %+v, want %q", k.c.world.Now(), r.Findings, words)
	}
}

// cycle takes and releases a lease, and returns its token.
func (n *node) cycle(r Resource) uint64 {
	n.c.Helper()
	l := n.take(r)
	token := l.Token()
	n.c.must(l.Release())
	return token
}

func (n *node) wantTokenAbove(name string, floor uint64) {
	n.c.Helper()
	if token := n.cycle(n.create(name)); token <= floor {
		n.c.Errorf("the token of %q is %d after %d", name, token, floor)
	}
}

func scramble(sector []byte) { copy(sector, bytes.Repeat([]byte{0xa5}, 512)) }

func (c *cluster) entry(i int) []byte {
	return c.disk.Sector(align + sector)[i*ondisk.EntrySize:][:ondisk.EntrySize]
}

// restartLate damages r, and runs a repair whose write to host 1's dblock times
// out, and lands 5T after this returns.
func (c *cluster) restartLate(r Resource) {
	scramble(c.disk.Sector(r.place().Offset))
	scramble(c.blockSector(r, 1))
	k := c.checker(true)
	k.options.HighestToken = new(uint64(50))
	k.before = func(io sim.IO) sim.Fate {
		if io.Offset < align {
			return sim.Fate{}
		}
		return sim.Fate{Delay: 6 * ioLimit}
	}
	if _, err := k.try(); err == nil {
		c.Error("a write that timed out was no error")
	}
}

func repairStory(t *testing.T, name string, story func(c *cluster, a, b *node, r Resource)) {
	t.Run(name, func(t *testing.T) {
		t.Parallel()
		simulate(t, 1, layout{}, func(c *cluster) {
			nodes := c.join(2)
			story(c, nodes[0], nodes[1], nodes[0].create("db"))
		})
	})
}

func TestRepairOfLeaders(t *testing.T) {
	t.Parallel()
	repairStory(t, "tokens go on rising", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		token := b.cycle(r)
		leader := c.disk.Sector(r.place().Offset)
		scramble(leader)
		c.checker(false).want(`leader of resource "db": run check with --repair`)
		k := c.checker(true)
		if k.want("wrote it free"); !bytes.Equal(k.saved[r.place().Offset], leader) {
			c.Error("the damaged leader was not saved")
		}
		a.wantTokenAbove("db", token)
	})
	repairStory(t, "it keeps its lver if its checksum shows that it was free", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		token := b.cycle(r)
		c.disk.Sector(r.place().Offset)[48] ^= 0xff
		c.checker(true).want(fmt.Sprint("wrote it free, at lver ", token))
	})
	repairStory(t, "no token comes twice after its winner's dblock was emptied", func(c *cluster, a, b *node, r Resource) {
		token := b.cycle(r)
		c.putBlock(r, 3, ondisk.Block{Mbal: 1, Lver: token}) // a rival that got no further
		c.must(b.Leave())
		scramble(c.blockSector(r, 2))
		c.checker(true).want("emptied it")
		scramble(c.disk.Sector(r.place().Offset))
		c.checker(true).want("wrote it free")
		a.wantTokenAbove("db", token)
	})
	repairStory(t, "not under a live holder, and not before a silent one is dead", func(c *cluster, a, b *node, r Resource) {
		token := a.take(r).Token()
		c.disk.Damage(r.place().Offset, 400)
		c.checker(true).want("host 1 (clone) is alive, and may hold this lease")
		a.machine.Crash()
		crashed := c.world.Now()
		if c.checker(true).want("wrote it free"); c.world.Now()-crashed <= deadTime {
			c.Errorf("freed %v after the crash", c.world.Now()-crashed)
		}
		b.wantTokenAbove("db", token)
	})
	repairStory(t, "a sharer stays one", func(c *cluster, a, b *node, r Resource) {
		_, err := a.Acquire(background, r, AcquireOptions{Shared: true})
		c.must(err)
		scramble(c.disk.Sector(r.place().Offset))
		c.checker(true).want("wrote it free")
		c.wantHeldBy(b.tryErr(r), 1)
	})
	repairStory(t, "a wiped area needs the token, and every host gone", func(c *cluster, a, b *node, r Resource) {
		l := a.take(r)
		for i := range int64(7) {
			clear(c.disk.Sector(r.place().Offset + i*sector))
		}
		k := c.checker(true)
		k.want("--highest-token", "first mend")
		k.options.HighestToken = new(uint64(50))
		k.want("so every host must be gone", "first mend")
		c.must(context.Cause(l.Context()))
		a.machine.Crash()
		c.must(b.Leave())
		k.want("leasefs forget", "first mend")
		c.must(c.forget(1))
		k.want("at lver 52", "wrote an empty one")
		c.must(b.join(2))
		b.wantTokenAbove("db", 50)
	})
	repairStory(t, "sanlock's release leaves no lver in its dblock", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		leader := c.disk.Sector(r.place().Offset)
		editLeader(c.slot(3), func(l *ondisk.Leader) { l.Owner = ondisk.Owner{Host: 3, Generation: 1} })
		editLeader(leader, func(l *ondisk.Leader) {
			l.Lver, l.Owner, l.Writer = 64, ondisk.Owner{Host: 3, Generation: 1}, ondisk.Owner{Host: 3, Generation: 1}
		})
		c.putBlock(r, 3, ondisk.Block{Released: true})
		clear(leader[:64])
		k := c.checker(true)
		k.want("--highest-token")
		c.must(errors.Join(a.Leave(), b.Leave()))
		k.options.HighestToken = new(uint64(64))
		_, err := k.try()
		c.must(errors.Join(err, b.join(2)))
		b.wantTokenAbove("db", 64)
	})
	// sanlock forgets what it accepted, so it would win that lver again.
	for name, tc := range map[string]struct {
		released bool
		damage   func([]byte)
		want     string
	}{
		"released":                      {true, scramble, "wrote it free, at lver 7"},
		"held, as the checksum shows":   {false, func(b []byte) { b[40] ^= 0xff }, "wrote it free, at lver 7"},
		"held, with nothing to show it": {false, scramble, "--highest-token"},
	} {
		repairStory(t, "it never goes before an lver that sanlock has "+name, func(c *cluster, _, _ *node, r Resource) {
			value := ondisk.Value{Owner: ondisk.Owner{Host: 3, Generation: 1}, Timestamp: 9}
			leader := c.disk.Sector(r.place().Offset)
			editLeader(c.slot(3), func(l *ondisk.Leader) { l.Owner = value.Owner })
			editLeader(leader, func(l *ondisk.Leader) { l.Lver, l.Owner, l.Timestamp = 7, value.Owner, value.Timestamp })
			c.putBlock(r, 3, ondisk.Block{Mbal: 3, Bal: 3, Lver: 7, Value: value, Released: tc.released})
			tc.damage(leader)
			clear(leader[48:56])
			copy(leader[104:], "db\x00")
			c.checker(true).want(tc.want)
		})
	}
	// sanlock can erase any record of a ballot, by running it under that host ID.
	for name, story := range map[string]func(*cluster, *node, Resource){
		"that a leasefs host won": func(_ *cluster, a *node, r Resource) { a.cycle(r) },
		"that sanlock holds with no value in its dblock": func(c *cluster, _ *node, r Resource) {
			owner := ondisk.Owner{Host: 3, Generation: 1}
			editLeader(c.slot(3), func(l *ondisk.Leader) { l.Timestamp = 9 })
			editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Lver, l.Owner, l.Timestamp = 1, owner, 9 })
			c.putBlock(r, 3, ondisk.Block{Mbal: 253, Lver: 1}) // a rival committed for it
		},
	} {
		repairStory(t, "beside sanlock it never goes before an lver "+name, func(c *cluster, a, _ *node, r Resource) {
			editLeader(c.slot(3), func(l *ondisk.Leader) { l.Owner = ondisk.Owner{Host: 3, Generation: 1} })
			story(c, a, r)
			c.disk.Sector(r.place().Offset)[168] ^= 1 // its checksum
			c.checker(true).want("--highest-token")
		})
	}
	repairStory(t, "an unknown version is left alone", func(c *cluster, _, _ *node, r Resource) {
		editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Version += 1 << 16 })
		editLeader(c.slot(4), func(l *ondisk.Leader) { l.Version += 1 << 16 })
		scramble(c.blockSector(r, 3))
		k := c.checker(true)
		if k.want("never written", "never written"); len(k.saved) > 0 {
			c.Error("something was written")
		}
	})
	repairStory(t, "the given token outlasts more damage to the leader", func(c *cluster, a, b *node, r Resource) {
		c.must(errors.Join(a.Leave(), b.Leave()))
		for i := range int64(7) {
			clear(c.disk.Sector(r.place().Offset + i*sector))
		}
		k := c.checker(true)
		k.options.HighestToken = new(uint64(50))
		k.want("at lver 52", "wrote an empty one")
		scramble(c.disk.Sector(r.place().Offset))
		c.checker(true).want("wrote it free")
		c.must(b.join(2))
		b.wantTokenAbove("db", 50)
	})
	repairStory(t, "a restart's late write erases no sharer", func(c *cluster, a, b *node, r Resource) {
		c.must(errors.Join(a.Leave(), b.Leave()))
		c.restartLate(r)
		c.must(c.forget(1))
		k := c.checker(true)
		k.options.HighestToken = new(uint64(50))
		for range 2 { // the first may find that the write has landed meanwhile
			_, err := k.try()
			c.must(err)
		}
		c.must(a.join(1))
		_, err := a.Acquire(background, r, AcquireOptions{Shared: true})
		c.must(errors.Join(err, b.join(2)))
		c.Sleep(deadTime)
		c.wantHeldBy(b.tryErr(r), 1)
	})
	repairStory(t, "nothing is written that cannot be saved", func(c *cluster, _, _ *node, r Resource) {
		scramble(c.disk.Sector(r.place().Offset))
		k, full := c.checker(true), errors.New("no space")
		k.options.Save = func(string, int64, []byte) error { return full }
		_, err := k.try()
		c.wantErr(err, full)
	})
}

// The leader reads as damaged from some step of a ballot on, and is whole again
// by the time that the repair's write lands.
func TestRepairThatMeetsABallotFreesNothing(t *testing.T) {
	t.Parallel()
	eachStep(t, layout{}, 5, func(c *cluster, step int) bool {
		nodes := c.join(2)
		a, b := nodes[0], nodes[1]
		r := b.create("db")
		b.cycle(r)
		at, held := r.place().Offset, false
		resume, won := make(chan struct{}), make(chan struct{})
		k := c.checker(true)
		k.before = func(io sim.IO) sim.Fate {
			if io.Offset == at && k.before != nil {
				k.before = nil
				c.disk.Mend(at)
				close(resume)
				c.Wait(time.Minute, won)
			}
			return sim.Fate{}
		}
		var repair <-chan struct{}
		reached := a.at(step, func(sim.IO) sim.Fate {
			c.disk.Damage(at, 400)
			repair = k.machine.Go(func() {
				_, err := k.try()
				c.must(err)
			})
			c.Wait(time.Minute, resume, repair)
			return sim.Fate{}
		})
		_, err := a.try(r)
		held = err == nil
		if close(won); *reached {
			c.Await(repair)
		}
		c.disk.Mend(at)
		if _, err := b.try(r); held && err == nil {
			c.Error("two holders")
		}
		return *reached
	})
}

func TestRepairOfDblocks(t *testing.T) {
	t.Parallel()
	repairStory(t, "only of a host that is gone, and the holder keeps its lease", func(c *cluster, a, b *node, r Resource) {
		b.cycle(r)
		l := a.take(r)
		scramble(c.blockSector(r, 2))
		c.checker(true).want("host 2 (clone) is alive, and only that host may write")
		c.must(b.Leave())
		c.checker(true).want("joined as host 2, and emptied it")
		c.must(b.join(2))
		c.wantHeldBy(b.tryErr(r), 1)
		token := l.Token()
		c.must(l.Release())
		b.wantTokenAbove("db", token)
	})
	repairStory(t, "its host cannot join while the write may land", func(c *cluster, _, b *node, r Resource) {
		c.must(b.Leave())
		scramble(c.blockSector(r, 2))
		k, landed := c.checker(true), time.Duration(0)
		k.before = func(io sim.IO) sim.Fate {
			if io.Offset < align {
				return sim.Fate{}
			}
			landed = c.world.Now() + 6*ioLimit
			return sim.Fate{Delay: 6 * ioLimit}
		}
		if _, err := k.try(); err == nil {
			c.Error("a write that timed out was no error")
		}
		c.wantErr(b.join(2), ErrNoHostID)
		if c.must(c.start(k.machine.Restart(), Options{}).join(2)); c.world.Now() < landed {
			c.Errorf("joined at %v, and the write landed at %v", c.world.Now(), landed)
		}
	})
	repairStory(t, "a host that joins first wins", func(c *cluster, _, b *node, r Resource) {
		c.must(b.Leave())
		scramble(c.blockSector(r, 2))
		k := c.checker(true)
		save := k.options.Save
		k.options.Save = func(path string, offset int64, old []byte) error {
			c.must(b.join(2))
			return save(path, offset, old)
		}
		k.want("has just taken host ID 2")
		c.must(b.Health().Err)
	})
	repairStory(t, "it may be all that knew the last token", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		late := slices.Clone(c.disk.Sector(r.place().Offset))
		editLeader(late, func(l *ondisk.Leader) { l.Writer.Host = 3 })
		b.cycle(r)
		token := b.cycle(r)
		copy(c.disk.Sector(r.place().Offset), late)
		scramble(c.blockSector(r, 2))
		c.must(errors.Join(a.Leave(), b.Leave()))
		k := c.checker(true)
		k.want("--highest-token")
		k.options.HighestToken = &token
		k.want("emptied it")
		c.must(a.join(1))
		a.wantTokenAbove("db", token)
	})
}

func TestRepairOfSlots(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func([]byte){"one bit": func(b []byte) { b[175] ^= 1 }, "all of it": scramble, "zeros": func(b []byte) { clear(b) }} {
		repairStory(t, name, func(c *cluster, _, b *node, r Resource) {
			// Its T is above the lockspace's, and it cannot read, so it holds on for 8T.
			slow := c.boot(Options{IOTimeout: 9 * ioLimit})
			c.must(slow.join(3))
			l := slow.take(r)
			slow.device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Err: errors.New("cut off")} }
			c.Sleep(ioLimit)
			damage(c.slot(3))
			k := c.checker(true)
			if name != "one bit" {
				k.want("--longest-io-timeout")
				k.options.LongestIOTimeout = 9 * ioLimit
			}
			k.want("slot of host 3: wrote it free")
			if health := slow.Health(); health.Err == nil || health.Grace > 0 {
				c.Errorf("freed while its holders may run: %+v", health)
			}
			b.wantTokenAbove("db", l.Token())
			again := c.boot(Options{})
			if c.must(again.join(3)); again.Health().Generation <= slow.Health().Generation {
				c.Error("a generation came twice")
			}
		})
	}
	repairStory(t, "its owner writes it again", func(c *cluster, a, _ *node, _ Resource) {
		a.machine.Freeze(3 * ioLimit)
		c.disk.Damage(0, 500)
		c.world.After(2*ioLimit, func() { c.disk.Mend(0) })
		c.checker(true).want("it changed during the repair")
		c.Sleep(deadTime)
		c.must(a.Health().Err)
	})
	repairStory(t, "never used", func(c *cluster, _, _ *node, _ Resource) {
		clear(c.slot(9)[:100])
		c.checker(true).want("wrote it free, at generation 0")
	})
}

func TestRepairOfTheIndex(t *testing.T) {
	t.Parallel()
	repairStory(t, "a lost entry comes back under its holder", func(c *cluster, a, b *node, r Resource) {
		a.take(r)
		clear(c.entry(0))
		k := c.checker(true)
		k.before = func(io sim.IO) sim.Fate {
			if l := ondisk.DecodeLeader(c.disk.Sector(2 * align)); io.Offset/align == 1 && (!l.Held() || l.Owner.Host != 3) {
				c.Error("the index was written without its lease")
			}
			return sim.Fate{}
		}
		k.want(`listed "db" there`)
		c.wantHeldBy(b.tryErr(b.create("db")), 1)
	})
	repairStory(t, "a wrong name, offset and header", func(c *cluster, a, b *node, r Resource) {
		l := a.take(r)
		token := l.Token()
		a.create("other")
		c.entry(0)[16] ^= 1
		c.entry(1)[1] ^= 1
		c.disk.Sector(align)[0] ^= 1
		c.checker(true).want("header of the index: wrote", "wrote the right offset", "is alive, and may hold")
		c.must(l.Release())
		c.checker(true).want(`listed "db" there`)
		b.wantTokenAbove("db", token)
		b.wantTokenAbove("eb", token)
	})
	repairStory(t, "a lost ledger", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		token := a.cycle(r)
		c.must(a.Delete(background, "db"))
		c.disk.Sector(align)[264] ^= 1
		c.checker(true).want("ledger of the index: wrote")
		b.wantTokenAbove("db", token)
	})
	repairStory(t, "a wiped header takes the ledger with it", func(c *cluster, a, b *node, r Resource) {
		for i := range 7 {
			a.create(fmt.Sprint("filler", i))
		}
		for range 9 {
			a.cycle(r)
		}
		token := a.cycle(r)
		c.must(a.Delete(background, "db"))
		a.create("in its area")
		c.must(a.Delete(background, "filler0"))
		clear(c.disk.Sector(align))
		c.checker(true).want("header of the index: wrote")
		b.wantTokenAbove("db", token)
	})
	repairStory(t, "a name twice, with every host gone and none coming", func(c *cluster, a, b *node, r Resource) {
		a.cycle(r)
		twin := a.create("twin")
		a.cycle(twin)
		token := a.cycle(twin)
		editLeader(c.disk.Sector(twin.place().Offset), func(l *ondisk.Leader) { clear(c.disk.Sector(twin.place().Offset)); l.Name = "db" })
		ondisk.Entry{Offset: uint64(twin.place().Offset), Name: "db"}.Encode(c.entry(1))
		c.checker(true).want("so every host must be gone")
		c.must(errors.Join(a.Leave(), b.Leave()))
		k := c.checker(true)
		save := k.options.Save
		k.options.Save = func(path string, offset int64, old []byte) error {
			if offset >= align {
				c.must(b.join(2))
			}
			return save(path, offset, old)
		}
		k.want("host 2 (clone) is alive")
		b.machine.Crash()
		c.checker(true).want("may still deliver a write")
		c.must(c.forget(2))
		c.checker(true).want("entry 0 of the index: deleted this copy")
		fresh := c.boot(Options{})
		c.must(fresh.join(1))
		fresh.wantTokenAbove("db", token)
	})
}

func TestCheckComparesTheIndexWithOtherStorage(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]bool{"a listed name": false, "an area with no entry": true} {
		repairStory(t, name, func(c *cluster, _, _ *node, r Resource) {
			k := c.checker(true)
			k.others = []repair.Volume{{Path: "other", Device: c.diskWith(c.leader(r)).Attach(k.machine)}}
			if lost {
				clear(c.entry(0))
				k.want("entry 0 of the index: other at offset 0 has the same name")
			} else {
				k.want(`area of resource "db": if they are disks of one resource`)
			}
		})
	}
}

func TestCheckTakesNoChangeForDamage(t *testing.T) {
	t.Parallel()
	eachStep(t, layout{}, 20, func(c *cluster, step int) bool {
		a := c.join(1)[0]
		var checked <-chan struct{}
		reached := a.at(step, func(sim.IO) sim.Fate {
			k := c.checker(false)
			checked = k.machine.Go(func() { k.want() })
			c.Sleep(3 * ioLimit)
			return sim.Fate{}
		})
		a.create("db")
		if c.must(a.Delete(background, "db")); *reached {
			c.Await(checked)
		}
		return *reached
	})
}
