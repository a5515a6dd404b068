package lease

import (
	"errors"
	"testing"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/rindex"
)

// Hosts that are given an area lock that area, whatever the index says.
func TestCreateLeavesGivenResourcesAlone(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	disk := joinDirectory(t, dir, 1).ls.storage
	g := disk.Geometry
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
		if a, err := h.ls.scanner(disk.Device).Probe(r.Disks[0].Offset); err != nil || a.Name != r.Name {
			t.Errorf("the area of %q now holds %q: %v", r.Name, a.Name, err)
		}
	}
}
