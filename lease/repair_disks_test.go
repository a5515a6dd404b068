package lease

import (
	"errors"
	"slices"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/repair"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

var simGeometry = ondisk.Geometry{SectorSize: sector, Align: align}

// threeDisks is resource "db". Its first disk is the one that gets repaired.
type threeDisks struct {
	c     *cluster
	disks []*sim.Disk
	first int64 // the offset on that one
}

func (c *cluster) diskWith(l ondisk.Leader) *sim.Disk {
	d := c.world.NewDisk(sector, align, nil)
	c.must(d.Attach(c.Host).Write(ondisk.NewResource(l, align), 0, ioLimit))
	return d
}

// indexedDisks has its first disk in the index, and no host joined.
func (c *cluster) indexedDisks() (threeDisks, Resource) {
	a := c.join(1)[0]
	r := a.create("db")
	c.must(a.Leave())
	return threeDisks{c, []*sim.Disk{c.disk, c.diskWith(c.leader(r)), c.diskWith(c.leader(r))}, r.place().Offset}, r
}

func (s threeDisks) attach(machine *sim.Host, cutOff int) (disks []quorum.Disk) {
	for i, d := range s.disks {
		device := d.Attach(machine)
		if i == cutOff {
			device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Err: errors.New("cut off")} }
		}
		disks = append(disks, quorum.Disk{Device: device})
	}
	disks[0].Offset = s.first
	return disks
}

// acquire runs a ballot without one disk. Host 3 is dead, and all others live.
func (s threeDisks) acquire(host uint64, cutOff int) error {
	area := &paxos.Area{Disks: s.attach(s.c.Host, cutOff), Lockspace: "jobs", Name: "db", Timeout: ioLimit, Geometry: simGeometry, NumHosts: 5}
	judge := func(o ondisk.Owner) (delta.Liveness, error) {
		if o.Host == 3 {
			return delta.Dead, nil
		}
		return delta.Live, nil
	}
	return paxos.NewClaim(s.c.Host, area, ondisk.Owner{Host: host, Generation: 1}, judge, ondisk.Tag{}).Acquire(background)
}

// A free leader that is ahead on one disk would outrank a hold on the other two.
func TestRepairPutsNoDiskAheadOfTheOthers(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		l := ondisk.NewResourceLeader(simGeometry, "jobs", "db", 5)
		l.Lver, l.Owner, l.Writer = 1, ondisk.Owner{Host: 4, Generation: 1}, ondisk.Owner{Host: 5, Generation: 1}
		s := threeDisks{c: c, disks: []*sim.Disk{c.diskWith(l), c.diskWith(l), c.diskWith(l)}}
		scramble(s.disks[0].Sector(simGeometry.Sectors(ondisk.BlockSector(3))))

		k := c.checker(true)
		k.options.HighestToken = new(uint64(1))
		volumes := []repair.Volume{{Path: "disk", Device: k.device}, {Path: "copy", Device: s.disks[0].Attach(k.machine)}}
		report, err := repair.Run(background, k.machine, volumes, k.options)
		if c.must(err); len(report.Findings) != 1 {
			c.Errorf("found %+v", report.Findings)
		}
		if c.must(s.acquire(1, 0)); s.acquire(2, 2) == nil {
			c.Error("two holders")
		}
	})
}

func TestRepairFreesNoLeaseThatWasWonOnOtherDisks(t *testing.T) {
	t.Parallel()
	for name, story := range map[string]func(*cluster, threeDisks, Resource){
		"this disk has only a ballot that lost": func(c *cluster, _ threeDisks, r Resource) {
			c.putBlock(r, 3, ondisk.Block{Mbal: 3, Bal: 3, Lver: 1, Value: ondisk.Value{Owner: ondisk.Owner{Host: 3, Generation: 1}, Timestamp: 1}, Tag: ondisk.Tag{Generation: 1}})
		},
		"this disk had only the leader, when a dblock was emptied": func(c *cluster, s threeDisks, r Resource) {
			copy(c.disk.Sector(s.first), s.disks[1].Sector(0))
			scramble(c.blockSector(r, 3))
			c.checker(true).want("emptied it")
		},
	} {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				s, r := c.indexedDisks()
				c.must(s.acquire(4, 0))
				story(c, s, r)
				scramble(c.disk.Sector(s.first))
				c.checker(true).want("wrote it free")
				if conflict, ok := errors.AsType[*queue.Conflict](s.acquire(2, 2)); !ok || conflict.Owner.Host != 4 {
					c.Errorf("host 4 holds it, and host 2 got %v", conflict)
				}
			})
		})
	}
}

// restartCauses are the kinds of damage that only a restart repairs.
var restartCauses = map[string]func(*cluster, Resource){
	"leader and dblock": func(c *cluster, r Resource) {
		scramble(c.disk.Sector(r.place().Offset))
		scramble(c.blockSector(r, 1))
	},
	"the only record of the last token": func(c *cluster, r Resource) {
		editLeader(c.disk.Sector(r.place().Offset), func(l *ondisk.Leader) { l.Lver, l.Owner.Host, l.Writer.Host = 1, 4, 5 })
		scramble(c.blockSector(r, 1))
	},
}

// boot returns a node that is given the disks, but for one that is cut off.
func (s threeDisks) boot(cutOff int) *node {
	n := s.c.boot(Options{})
	disks := s.attach(n.machine, cutOff)
	disks[0].Device = n.device
	n.ls.give(newResource("db", disks...))
	return n
}

// With a disk cut off, the lvers alone would not show it.
func TestNoHostJoinsWithADiskThatARepairHasRestarted(t *testing.T) {
	t.Parallel()
	for name, damage := range restartCauses {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				s, r := c.indexedDisks()
				fresh, n := ondisk.NewResource(c.leader(r), align), s.boot(2)
				damage(c, r)
				k := c.checker(true)
				k.options.HighestToken = new(uint64(50))
				k.want("at lver 52")
				c.wantErr(n.join(2), ErrDamaged)
				c.must(n.device.Write(fresh, s.first, ioLimit))
				c.must(n.join(2))
			})
		})
	}
}

func TestRepairRestartsNoMemberOfASet(t *testing.T) {
	t.Parallel()
	for name, damage := range restartCauses {
		t.Run(name, func(t *testing.T) {
			simulate(t, 1, layout{}, func(c *cluster) {
				s, r := c.indexedDisks()
				n := s.boot(-1)
				c.must(n.join(2))
				c.must(n.Leave())
				damage(c, r)
				k := c.checker(true)
				k.options.HighestToken = new(uint64(50))
				report, err := k.try()
				if c.must(err); !strings.Contains(report.Findings[0].Steps, "it is one of several disks") || rindex.IsRestart(c.block(r, rindex.RestartHost)) {
					c.Errorf("found %+v", report.Findings)
				}
			})
		})
	}
}

// The host joins before the mark lands, so the mark does not keep it out.
func TestRepairFinishesARestartOnlyWithEveryHostGone(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		s, r := c.indexedDisks()
		c.restartLate(r)
		n := s.boot(-1)
		c.must(errors.Join(n.join(2), s.acquire(2, 0)))
		c.Sleep(deadTime)
		if c.checker(true).want("so every host must be gone"); s.acquire(4, 2) == nil {
			c.Error("two holders")
		}
	})
}

// Joining does not read such an area, so nothing would keep its hosts out.
func TestRepairRestartsNothingAwayFromTheLockspace(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		ids, leases := c.world.NewDisk(sector, align, nil), c.world.NewDisk(sector, 3*align, nil)
		c.must(ids.Attach(c.Host).Write(ondisk.NewLockspace(simGeometry, "jobs", 1), 0, ioLimit))
		device := leases.Attach(c.Host)
		x, err := rindex.LoadOffline(rindex.Storage{Device: device, Geometry: simGeometry, Timeout: ioLimit}, 0, 1)
		c.must(err)
		c.must(x.Reset(ondisk.NewIndexHeader(simGeometry, "jobs", 0)))
		c.must(x.Set(0, ondisk.Entry{Offset: 2 * align, Name: "db"}))
		c.must(x.Save())
		c.must(device.Write(ondisk.NewResource(ondisk.NewResourceLeader(simGeometry, "jobs", ondisk.IndexLeaseName, 5), align), align, ioLimit))

		report, err := repair.Run(background, c.Host, []repair.Volume{{Path: "ids", Device: ids.Attach(c.Host)}, {Path: "leases", Device: device}}, repair.Options{
			HighestToken: new(uint64(50)),
			Save:         func(string, int64, []byte) error { return errors.New("a sector was about to be written") },
		})
		if c.must(err); !slices.ContainsFunc(report.Findings, func(f repair.Finding) bool { return strings.Contains(f.Steps, "one disk of several") }) {
			c.Errorf("found %+v", report.Findings)
		}
	})
}
