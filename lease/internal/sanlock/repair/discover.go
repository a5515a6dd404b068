package repair

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// site is an area that a scan found.
type site struct {
	place
	rindex.Area
}

func discover(ctx context.Context, e env.Env, volumes []Volume, o Options) ([]*space, error) {
	o.SanlockWatchdogTimeout = cmp.Or(o.SanlockWatchdogTimeout, delta.DefaultFence)
	sites := map[string][]site{}
	for _, v := range volumes {
		areas, err := scan(ctx, v)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.Path, err)
		}
		for _, a := range areas {
			sites[a.Lockspace] = append(sites[a.Lockspace], site{place{v, a.Offset}, a})
		}
	}
	var spaces []*space
	for _, name := range slices.Sorted(maps.Keys(sites)) {
		s := &space{Options: o, ctx: ctx, env: e, name: name, generations: map[uint64]uint64{}}
		if err := s.open(sites[name]); err != nil {
			return nil, err
		}
		spaces = append(spaces, s)
	}
	if len(spaces) == 0 {
		return nil, fmt.Errorf("%w: there is no lockspace or resource to check", errs.ErrNotLockspace)
	}
	return spaces, nil
}

// scan also finds a lockspace whose first slots are wiped, which mount does not.
// Where leasefs made the storage, the index stands for all that follows it,
// whatever names the damage has left there.
func scan(ctx context.Context, v Volume) ([]rindex.Area, error) {
	start := make([]byte, 64*ondisk.MaxSector)
	if err := v.Device.Read(start, 0, readTimeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return nil, err
	}
	var first []rindex.Area
	for sector := range slices.Chunk(start, ondisk.MinSector) {
		l := ondisk.DecodeLeader(sector)
		g, err := l.Geometry()
		if l.Magic != ondisk.DeltaMagic || !l.Intact() || err != nil || g.SectorSize < v.Device.SectorSize() {
			continue
		}
		last := g.NewSector()
		if err := v.Device.Read(last, g.Align-g.Sectors(1), readTimeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
			return nil, err
		}
		if _, ours := ondisk.DecodeSettings(last, g); ours {
			return []rindex.Area{{Kind: rindex.LockspaceArea, Lockspace: l.Lockspace, Geometry: g}}, nil
		}
		first = []rindex.Area{{Kind: rindex.LockspaceArea, Lockspace: l.Lockspace, Geometry: g}}
		break
	}
	areas, err := rindex.Scanner{Device: v.Device, Timeout: readTimeout}.Scan(ctx, nil)
	if len(first) > 0 {
		// The scan goes by the first few slots, which may all be damaged.
		if i := slices.IndexFunc(areas, func(a rindex.Area) bool { return a.Offset == 0 }); i >= 0 && areas[i].Kind == rindex.LockspaceArea {
			areas[i] = first[0]
		}
	}
	return rindex.Shown(areas), err
}

func (s *space) open(sites []site) error {
	s.geometry = ondisk.Geometry{SectorSize: ondisk.MaxSector, Align: 8 * ondisk.MiB}
	var lockspaces []site
	for _, at := range sites {
		switch at.Kind {
		case rindex.LockspaceArea:
			lockspaces = append(lockspaces, at)
		case rindex.IndexArea:
			s.index = cmp.Or(s.index, &at.place)
		case rindex.ResourceArea:
			s.unlisted = append(s.unlisted, at)
		}
		s.geometry = cmp.Or(at.Geometry, s.geometry)
	}
	s.numHosts = s.geometry.MaxHosts()
	if len(lockspaces) == 0 {
		s.unrepairable = refusal("without its lockspace nobody can tell who holds it; name that storage too")
		s.tell("only its resources are here")
		return nil
	}
	at := lockspaces[0]
	for _, rival := range lockspaces[1:] {
		s.unrepairable = refusal("first remove the second area with this lockspace's name")
		s.standing = append(s.standing, s.manual(rival.place, "lockspace", sameName(at.place),
			"find the one that hosts use with leasefs status, and move the other out of the storage"))
	}
	if at.Geometry.SectorSize < at.Device.SectorSize() {
		s.unrepairable, s.index = refusal("first mend the lockspace"), nil
		s.standing = append(s.standing, s.manual(at.place, "lockspace", "no slot gives a sector size that this storage can read", stepsAnew))
		return nil
	}
	s.at, s.geometry = &at.place, at.Geometry
	return s.openHosts()
}

func (s *space) openHosts() error {
	g := s.geometry
	area, err := s.read(*s.at, g.Align)
	if errors.Is(err, blockio.ErrPastEnd) {
		s.standing = append(s.standing, s.manual(*s.at, "lockspace", "its area reaches past the end of the storage", stepsShort))
		s.at, s.index, s.unrepairable = nil, nil, refusal("first mend the lockspace")
		return nil
	} else if err != nil {
		return err
	}
	last := area[g.Align-g.Sectors(1):]
	s.usual = delta.Timeouts{IO: usualIO, Fence: s.SanlockWatchdogTimeout}
	if s.settings, _ = ondisk.DecodeSettings(last, g); s.ours() {
		s.usual.IO, s.index = time.Duration(s.settings.IOTimeout)*time.Second, new(s.at.plus(g.Align))
	} else if record := last[extensionAt:ondisk.MinSector]; string(record[:4]) == "LFSS" || !ondisk.Blank(record) && ondisk.Blank(last[:extensionAt]) {
		s.standing = append(s.standing, s.manual(s.at.plus(g.Align-g.Sectors(1)), "settings", "they fail their checksum, or are of an unknown version",
			"the UUID is nowhere else; copy this sector from a backup, or mount with a --host-id for each host, or "+stepsAnew))
	}
	if first := ondisk.DecodeSlot(area); !s.ours() && first.Intact() && first.IOTimeout != 0 {
		s.usual.IO = time.Duration(min(first.IOTimeout, 255)) * time.Second
	}
	s.hosts = slots.NewSpace(s.env, s.at.Device, g, s.name, s.usual).At(s.at.offset)
	if s.ours() {
		s.hosts.WithWitnesses(int(s.settings.Hosts))
	}
	return nil
}
