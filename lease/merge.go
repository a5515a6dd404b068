package lease

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// site is an area of a file.
type site struct {
	file *files.File
	rindex.Area
}

func (s site) disk() quorum.Disk { return quorum.Disk{Device: s.file, Offset: s.Offset} }

// group is all that bears one lockspace's name.
type group struct {
	kept      *Lockspace // that had the name, if it still does
	areas     []site
	indexes   []site
	resources []Resource
	geometry  ondisk.Geometry // of any of its resources
	slow      bool            // one of its areas is on storage that hangs
}

type groups map[string]*group

func (gs groups) of(name string) *group {
	if gs[name] == nil {
		gs[name] = &group{}
	}
	return gs[name]
}

func (g *group) addArea(s site) {
	if !slices.ContainsFunc(g.areas, func(o site) bool { return o.disk() == s.disk() }) {
		g.areas = append(g.areas, s)
	}
}

// merge makes the lockspaces follow the volumes. With retry it also tries again
// to open those that could not be.
func (s *Storage) merge(retry bool) {
	s.merging.Lock()
	defer s.merging.Unlock()
	s.mu.Lock()
	old := s.spaces
	if !s.changed && old != nil && !(retry && slices.ContainsFunc(old, (*Lockspace).unopened)) {
		s.mu.Unlock()
		return
	}
	s.changed = false
	gs := s.groups()
	s.mu.Unlock()

	spaces := []*Lockspace{}
	for _, name := range slices.Sorted(maps.Keys(gs)) {
		g, last := gs[name], (*Lockspace)(nil)
		if i := slices.IndexFunc(old, func(ls *Lockspace) bool { return ls.info.Name == name }); i >= 0 {
			last = old[i]
		}
		ls := s.lockspaceOf(name, g, last)
		ls.setFound(g.resources, g.rivalry(name))
		spaces = append(spaces, ls)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spaces = spaces
}

// groups sorts the areas by lockspace, under s.mu.
func (s *Storage) groups() groups {
	gs := groups{}
	for _, ls := range s.spaces {
		if !ls.unopened() && s.keeps(ls) {
			g := gs.of(ls.info.Name)
			g.kept = ls
			g.addArea(site{ls.file, rindex.Area{Offset: ls.info.Offset}})
		}
	}
	for _, given := range s.given.lockspaces {
		gs.of(given.Lockspace).addArea(given)
	}
	for name := range s.given.resources {
		gs.of(name)
	}
	for _, v := range s.volumes {
		for _, a := range rindex.Shown(v.areas) {
			if !v.whole && (a.Kind == rindex.LockspaceArea || !s.given.places(a.Lockspace)) {
				continue
			}
			switch g, at := gs.of(a.Lockspace), (site{v.file, a}); a.Kind {
			case rindex.LockspaceArea:
				g.addArea(at)
				g.slow = g.slow || v.slow && v.trouble != nil
			case rindex.IndexArea:
				g.indexes = append(g.indexes, at)
			case rindex.ResourceArea:
				g.resources, g.geometry = append(g.resources, newResource(a.Name, at.disk())), cmp.Or(g.geometry, a.Geometry)
			}
		}
	}
	return gs
}

// keeps reports whether an open lockspace is still what it was. Damage does not
// end one: its hosts may be at work in the other slots.
func (s *Storage) keeps(ls *Lockspace) bool {
	i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.file == ls.file })
	if i < 0 {
		return !s.options.ReadOnly && !ls.file.Listed()
	}
	for _, a := range s.volumes[i].areas {
		if a.Offset == ls.info.Offset && a.Geometry != (ondisk.Geometry{}) {
			// A host must not go over to a lockspace that was formatted under it.
			same := a.UUID == ls.settings.UUID || !s.options.ReadOnly
			return same && a.Kind == rindex.LockspaceArea && a.Lockspace == ls.info.Name && a.Geometry == ls.storage.Geometry
		}
	}
	return true
}

func (g *group) rivalry(name string) error {
	if len(g.areas) < 2 {
		return nil
	}
	var places []quorum.Disk
	for _, a := range g.areas {
		places = append(places, a.disk())
	}
	return ambiguity("lockspace", name, places)
}

// lockspaceOf returns the group's lockspace. last had the name before, or is nil.
func (s *Storage) lockspaceOf(name string, g *group, last *Lockspace) *Lockspace {
	if g.kept != nil {
		return g.kept
	}
	if last != nil && last.unopened() && g.slow {
		return last
	}
	ls, err := s.openGroup(name, g)
	if err != nil {
		if last != nil && last.unopened() && last.info.Problem.Error() == err.Error() {
			return last
		}
		ls = s.standIn(name, g, err)
	}
	if ls.owner == nil {
		s.own(ls)
	}
	return ls
}

func (s *Storage) own(ls *Lockspace) {
	ls.owner, ls.names.given, ls.names.rescan = s, s.given.resources[ls.info.Name], s.Rescan
}

func (s *Storage) openGroup(name string, g *group) (*Lockspace, error) {
	if len(g.areas) == 0 {
		return nil, fmt.Errorf("%w: the storage has resources of lockspace %q, but not the lockspace itself; name its storage too", ErrNotLockspace, name)
	}
	at := g.areas[0]
	s.mu.Lock()
	made := s.made[at.file]
	s.mu.Unlock()
	if made != nil {
		return made, nil
	}
	ls, err := s.openSite(at)
	if err == nil && ls.index == nil && len(g.indexes) == 1 {
		err = ls.openDistantIndex(g.indexes[0])
	}
	if err == nil && ls.badIndex != nil {
		s.report(fmt.Sprintf("lockspace %q goes by the leaders of its resources, since its index is %v", name, ls.badIndex))
	}
	return ls, err
}

func (s *Storage) openSite(at site) (*Lockspace, error) {
	ls, err := openAt(env.Real{}, at.disk(), s.options)
	if err == nil && ls.info.Name != at.Lockspace {
		err = fmt.Errorf("%w: it holds lockspace %q, not %q", ErrNotLockspace, ls.info.Name, at.Lockspace)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", describe(at.disk()), err)
	}
	ls.file = at.file
	return ls, nil
}

// openDistantIndex opens an index that does not follow its lockspace.
func (ls *Lockspace) openDistantIndex(at site) (err error) {
	storage := ls.storage
	storage.Device = at.file
	if ls.index, err = rindex.Open(storage, at.Offset); ls.index != nil {
		ls.index.Guest, ls.badIndex = true, nil
	} else if errors.Is(err, ErrDamaged) || errors.Is(err, ErrUnsupported) {
		ls.badIndex, err = err, nil
	}
	return err
}

// standIn returns a lockspace with no area, which shows the group's resources.
func (s *Storage) standIn(name string, g *group, problem error) *Lockspace {
	ls := &Lockspace{env: env.Real{}, lanes: quorum.Lanes{Env: env.Real{}}, options: s.options}
	ls.info = Info{Name: name, IOTimeout: s.timeout(), Problem: problem}
	if len(g.areas) > 0 {
		at := g.areas[0]
		if ls.info.Path, ls.info.Offset = at.file.Path(), at.Offset; at.UUID != [16]byte{} {
			ls.info.UUID = formatUUID(at.UUID)
		}
	}
	// The geometry is only a guess at the size of a first read.
	ls.storage.Geometry = cmp.Or(g.geometry, ondisk.Geometry{SectorSize: ondisk.MaxSector, Align: 8 * ondisk.MiB})
	ls.space = slots.Missing(ls.env, ls.storage.Geometry, fmt.Errorf("lockspace %q cannot be read", name))
	return ls
}

func (ls *Lockspace) unopened() bool { return ls.storage.Device == nil }
