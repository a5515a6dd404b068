package lease

import (
	"errors"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/mend"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// A free leader that is ahead on one disk would outrank a hold on the other two.
func TestRepairPutsNoDiskAheadOfTheOthers(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		g := ondisk.Geometry{SectorSize: sector, Align: align}
		l := ondisk.NewResourceLeader(g, "jobs", "db", 5)
		l.Lver, l.Owner, l.Writer = 1, ondisk.Owner{Host: 4, Generation: 1}, ondisk.Owner{Host: 5, Generation: 1}
		var disks []*sim.Disk
		for range 3 {
			d := c.world.NewDisk(sector, align, nil)
			c.must(d.Attach(c.Host).Write(ondisk.NewResource(l, align), 0, ioLimit))
			disks = append(disks, d)
		}
		scramble(disks[0].Sector(g.Sectors(ondisk.BlockSector(3))))

		k := c.checker(true)
		k.options.HighestToken = new(uint64(1))
		volumes := []mend.Volume{{Path: "disk", Device: k.device}, {Path: "copy", Device: disks[0].Attach(k.machine)}}
		report, err := mend.Run(background, k.machine, volumes, k.options)
		if c.must(err); len(report.Findings) != 1 {
			c.Errorf("found %+v", report.Findings)
		}

		acquire := func(host uint64, cutOff int) error {
			area := &paxos.Area{Lockspace: "jobs", Name: "db", Timeout: ioLimit, Geometry: g, NumHosts: 5}
			for i, d := range disks {
				device := d.Attach(c.Host)
				if i == cutOff {
					device.Fate = func(sim.IO) sim.Fate { return sim.Fate{Err: errors.New("cut off")} }
				}
				area.Disks = append(area.Disks, paxos.Disk{Device: device})
			}
			live := func(ondisk.Owner) (delta.Liveness, error) { return delta.Live, nil }
			return paxos.NewClaim(c.Host, area, ondisk.Owner{Host: host, Generation: 1}, live, ondisk.Tag{}).Acquire(background)
		}
		if c.must(acquire(1, 0)); acquire(2, 2) == nil {
			c.Error("two holders")
		}
	})
}
