package repair

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// job is a lockspace to check, and what is wrong with its layout.
type job struct {
	*space
	standing     []fault
	unrepairable error // what they mean for repairs
}

func discover(ctx context.Context, e env.Env, volumes []Volume, o Options) ([]*job, error) {
	groups := rindex.Groups[Volume]{}
	for _, v := range volumes {
		areas, err := scan(ctx, v)
		if err != nil {
			return nil, fmt.Errorf("%s: %w", v.Path, err)
		}
		for _, a := range areas {
			groups.Add(v, a)
		}
	}
	var jobs []*job
	for _, name := range slices.Sorted(maps.Keys(groups)) {
		j := &job{space: &space{Options: o, ctx: ctx, env: e, name: name, generations: map[uint64]uint64{}}}
		if err := j.open(groups[name]); err != nil {
			return nil, err
		}
		jobs = append(jobs, j)
	}
	if len(jobs) == 0 {
		return nil, fmt.Errorf("%w: there is no lockspace or resource to check", errs.ErrNotLockspace)
	}
	return jobs, nil
}

// scan also finds a lockspace whose first slots are wiped, which mount does not.
// Where leasefs made the storage, the index stands for all that follows it,
// whatever names the damage has left there.
func scan(ctx context.Context, v Volume) ([]rindex.Area, error) {
	start, err := rindex.ReadPadded(v.Device, 0, 64*ondisk.MaxSector, readTimeout)
	if err != nil {
		return nil, err
	}
	var first []rindex.Area
	for sector := range slices.Chunk(start, ondisk.MinSector) {
		l := ondisk.DecodeLeader(sector)
		g, err := l.Geometry()
		if l.Magic != ondisk.DeltaMagic || !l.Intact() || err != nil || g.SectorSize < v.Device.SectorSize() {
			continue
		}
		first = []rindex.Area{{Kind: rindex.LockspaceArea, Lockspace: l.Lockspace, Geometry: g}}
		if settings, _, err := (slots.Area{Device: v.Device, Geometry: g}).ReadSettings(readTimeout); settings.Hosts != 0 {
			return first, nil
		} else if err != nil && !errors.Is(err, blockio.ErrPastEnd) {
			return nil, err
		}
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

func (j *job) open(g *rindex.Group[Volume]) error {
	j.geometry, j.unlisted = g.Geometry(), g.Resources
	j.numHosts = j.geometry.MaxHosts()
	if len(g.Indexes) > 0 {
		j.index = new(placeOf(g.Indexes[0]))
	}
	if len(g.Lockspaces) == 0 {
		j.unrepairable = refusal("without its lockspace nobody can tell who holds it; name that storage too")
		j.tell("only its resources are here")
		return nil
	}
	first, at := g.Lockspaces[0], placeOf(g.Lockspaces[0])
	for _, rival := range g.Lockspaces[1:] {
		j.unrepairable = refusal("first remove the second area with this lockspace's name")
		j.standing = append(j.standing, j.manual(placeOf(rival), "lockspace", sameName(at),
			"find the one that hosts use with leasefs status, and move the other out of the storage"))
	}
	if first.Geometry.SectorSize < at.Device.SectorSize() {
		j.unusable(at, "no slot gives a sector size that this storage can read", stepsAnew)
		return nil
	}
	j.geometry = first.Geometry
	err := j.openHosts(at)
	if errors.Is(err, blockio.ErrPastEnd) {
		j.unusable(at, "its area reaches past the end of the storage", stepsShort)
		return nil
	}
	return err
}

func (j *job) unusable(lockspace place, problem, steps string) {
	j.index, j.unrepairable = nil, refusal("first mend the lockspace")
	j.standing = append(j.standing, j.manual(lockspace, "lockspace", problem, steps))
}

func (j *job) openHosts(at place) error {
	g := j.geometry
	sector, err := j.read(at, g.Sectors(1))
	if err != nil {
		return err
	}
	first := ondisk.DecodeLeader(sector)
	if !first.Intact() {
		first = ondisk.Leader{}
	}
	ls, err := slots.Area{Device: at.Device, Offset: at.offset, Geometry: g, Name: j.name}.Open(j.env, first, j.SanlockWatchdogTimeout, readTimeout)
	if err != nil {
		return at.wrap(err)
	}
	if j.at, j.hosts, j.settings, j.usual = &at, ls.Space, ls.Settings, ls.Usual; j.ours() {
		j.index = new(at.plus(g.Align))
	} else if ls.SettingsDamaged {
		j.standing = append(j.standing, j.manual(at.plus(g.SettingsAt()), "settings", "they fail their checksum, or are of an unknown version",
			"the UUID is nowhere else; copy this sector from a backup, or mount with a --host-id for each host, or "+stepsAnew))
	}
	return nil
}
