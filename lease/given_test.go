package lease

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Hosts that are given an area lock that area, whatever the index says.
func TestCreateLeavesGivenResourcesAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	ls := joinDirectory(t, dir, 1).ls
	disk, g := rindex.Scanner{Device: ls.sanlock().File, Timeout: time.Minute}, ondisk.Geometry{SectorSize: ls.Info().SectorSize, Align: ls.Info().Align}
	var given []ResourceAt
	for i, name := range []string{"first", "second"} {
		at := Place{dir + "/jobs.leases", int64(rindex.FirstArea+i) * g.Align}
		must(t, disk.Device.Write(ondisk.NewResource(ondisk.NewResourceLeader(g, "jobs", name, 8), g.Align), at.Offset, disk.Timeout))
		given = append(given, ResourceAt{"jobs", name, []Place{at}})
	}
	s, err := Discover(background, Sources{Paths: []string{dir}, Resources: given}, Options{})
	must(t, err)
	defer s.Close()
	h, err := s.Lockspaces()[0].Join(background, JoinOptions{HostID: 2, HostName: "host2"})
	must(t, err)
	defer h.Abandon(ErrNotJoined)

	if l, err := h.CreateHeld(background, "second", AcquireOptions{}); err == nil {
		t.Errorf("it was given offset %d, and is held at %d", given[1].Disks[0].Offset, l.Resource().place().Offset)
	} else if !errors.Is(err, ErrUnsupported) {
		t.Error(err)
	}
	_, _, err = h.Create(background, "other")
	must(t, err)
	for _, r := range given {
		if a, err := disk.Probe(r.Disks[0].Offset); err != nil || a.Name != r.Name {
			t.Errorf("the area of %q now holds %q: %v", r.Name, a.Name, err)
		}
	}
}

func TestCreateLeavesBothAreasOfAnUnalignedDiskAlone(t *testing.T) {
	t.Parallel()
	simulate(t, 1, layout{}, func(c *cluster) {
		a := c.join(1)[0]
		first := quorum.Disk{Device: a.device, Offset: (rindex.FirstArea+1)*align - sector}
		a.ls.give(newResource("db", first, quorum.Disk{Device: c.world.NewDisk(sector, align, nil).Attach(a.machine)}))
		if at := a.create("other").place().Offset; at < first.Offset+align {
			c.Errorf("made a resource at %d, over the disk at %d", at, first.Offset)
		}
	})
}

func TestSeveralDisksAreReadWithoutTheirLockspace(t *testing.T) {
	t.Parallel()
	dir, given := t.TempDir(), ResourceAt{Lockspace: "jobs", Name: "db"}
	area := ondisk.NewResource(ondisk.NewResourceLeader(simGeometry, "jobs", "db", 8), align)
	for _, name := range []string{"/a", "/b", "/c"} {
		must(t, os.WriteFile(dir+name, area, 0o600))
		given.Disks = append(given.Disks, Place{Path: dir + name})
	}
	s, err := Discover(background, Sources{Resources: []ResourceAt{given}}, Options{})
	must(t, err)
	defer s.Close()
	ls := s.Lockspaces()[0]
	r, err := ls.Lookup("db")
	must(t, err)
	if status, err := ls.Inspect(r); err != nil || status.State != Free {
		t.Errorf("got %+v, %v", status, err)
	}
}
