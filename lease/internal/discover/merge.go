package discover

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// site is an area of a file.
type site = rindex.Site[*files.File]

func diskOf(s site) quorum.Disk { return quorum.Disk{Device: s.Volume, Offset: s.Offset} }

// group is all that bears one lockspace's name.
type group struct {
	*rindex.Group[*files.File]
	kept *sanlock.Lockspace // that had the name, if it still does
	slow bool               // one of its areas is on storage that hangs

	disks      []store.Found // in the native format
	keptNative *native.Lockspace
}

func (g *group) resources() (resources []grant.Resource) {
	for _, at := range g.Resources {
		resources = append(resources, grant.NewResource(at.Name, diskOf(at)))
	}
	return resources
}

// merge makes the lockspaces follow the volumes. With retry it also tries again
// to open those that could not be.
func (s *Storage) merge(retry bool) {
	s.merging.Lock()
	defer s.merging.Unlock()
	s.mu.Lock()
	old := s.spaces
	if !s.changed && old != nil && !(retry && slices.ContainsFunc(old, isStandIn)) {
		s.mu.Unlock()
		return
	}
	s.changed = false
	gs := s.groups()
	s.mu.Unlock()

	spaces := []format.Lockspace{}
	for _, name := range slices.Sorted(maps.Keys(gs)) {
		g, last := gs[name], format.Lockspace(nil)
		if i := slices.IndexFunc(old, func(ls format.Lockspace) bool { return ls.Info().Name == name }); i >= 0 {
			last = old[i]
		}
		if g.keptNative != nil || g.kept == nil && len(g.disks) > 0 {
			spaces = append(spaces, s.mergeNative(name, g, last))
			continue
		}
		was, _ := last.(*sanlock.Lockspace)
		ls := s.lockspaceOf(name, g, was)
		ls.SetFound(g.resources(), g.rivalry(name))
		spaces = append(spaces, ls)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.spaces = spaces
}

// groups sorts the areas by lockspace, under s.mu.
func (s *Storage) groups() map[string]*group {
	areas, groups := rindex.Groups[*files.File]{}, map[string]*group{}
	of := func(name string) *group {
		groups[name] = cmp.Or(groups[name], &group{Group: areas.Of(name)})
		return groups[name]
	}
	add := func(file *files.File, a rindex.Area) *group {
		areas.Add(file, a)
		return of(a.Lockspace)
	}
	for _, ls := range s.spaces {
		switch ls := ls.(type) {
		case *sanlock.Lockspace:
			if info := ls.Info(); !isStandIn(ls) && s.keeps(ls) {
				add(ls.File, rindex.Area{Kind: rindex.LockspaceArea, Lockspace: info.Name, Offset: info.Offset}).kept = ls
			}
		case *native.Lockspace:
			if s.keepsNative(ls) {
				of(ls.Info().Name).keptNative = ls
			}
		}
	}
	for _, given := range s.given.lockspaces {
		add(given.Volume, given.Area)
	}
	for name := range s.given.resources {
		of(name)
	}
	for _, v := range s.volumes {
		if usableID(v.native) != 0 && v.whole {
			g := of(v.native.Label.Name)
			g.disks = append(g.disks, *v.native)
		}
		for _, a := range rindex.Shown(v.areas) {
			if v.whole || a.Kind != rindex.LockspaceArea && s.given.places(a.Lockspace) {
				g := add(v.file, a)
				g.slow = g.slow || a.Kind == rindex.LockspaceArea && v.slow && v.trouble != nil
			}
		}
	}
	return groups
}

// keeps reports whether an open lockspace is still what it was. Damage does not
// end one: its hosts may be at work in the other slots.
func (s *Storage) keeps(ls *sanlock.Lockspace) bool {
	i := slices.IndexFunc(s.volumes, func(v *volume) bool { return v.file == ls.File })
	if i < 0 {
		return !s.options.ReadOnly && !ls.File.Listed()
	}
	if s.volumes[i].native != nil && s.options.ReadOnly {
		return false
	}
	for _, a := range s.volumes[i].areas {
		if a.Offset == ls.Info().Offset && a.Geometry != (ondisk.Geometry{}) {
			return ls.Is(a)
		}
	}
	return true
}

func (g *group) rivalry(name string) error {
	var places []quorum.Disk
	for _, a := range g.Lockspaces {
		places = append(places, diskOf(a))
	}
	// The disks of one native lockspace claim the name together.
	for i, f := range g.disks {
		if !isOfSeveral(f) || !slices.ContainsFunc(g.disks[:i], func(o store.Found) bool { return o.Label.UUID == f.Label.UUID && o.Label.ID != f.Label.ID }) {
			places = append(places, quorum.Disk{Device: f.Device})
		}
	}
	if g.keptNative != nil && g.keptNative.File() != nil {
		// One whose path leads to another file has been replaced, and says so itself.
		if file := g.keptNative.File(); !slices.ContainsFunc(g.disks, func(f store.Found) bool { return f.Device == file || f.Path == file.Path() }) {
			places = append(places, quorum.Disk{Device: file})
		}
	}
	if len(places) < 2 {
		return nil
	}
	return sanlock.Ambiguity("lockspace", name, places)
}

// lockspaceOf returns the group's lockspace. last had the name before, or is nil.
func (s *Storage) lockspaceOf(name string, g *group, last *sanlock.Lockspace) *sanlock.Lockspace {
	if g.kept != nil {
		return g.kept
	}
	if last != nil && isStandIn(last) && g.slow {
		return last
	}
	ls, err := s.openGroup(name, g)
	if err != nil {
		if last != nil && isStandIn(last) && last.StandInFor().Error() == err.Error() {
			return last
		}
		ls = s.standIn(name, g, err)
	}
	s.own(ls)
	return ls
}

func (s *Storage) own(ls *sanlock.Lockspace) { ls.Surround(s, s.given.resources[ls.Info().Name]) }

func (s *Storage) openGroup(name string, g *group) (*sanlock.Lockspace, error) {
	if len(g.Lockspaces) == 0 {
		return nil, fmt.Errorf("%w: the storage has resources of lockspace %q, but not the lockspace itself; name its storage too", errs.ErrNotLockspace, name)
	}
	at := g.Lockspaces[0]
	s.mu.Lock()
	made := s.made[at.Volume]
	s.mu.Unlock()
	if made != nil {
		return made, nil
	}
	ls, err := s.openSite(at)
	if err == nil && len(g.Indexes) == 1 {
		err = ls.OpenDistantIndex(diskOf(g.Indexes[0]))
	}
	if err == nil && ls.BadIndex != nil {
		s.Report(fmt.Sprintf("lockspace %q goes by the leaders of its resources, since its index is %v", name, ls.BadIndex))
	}
	return ls, err
}

func (s *Storage) openSite(at site) (*sanlock.Lockspace, error) {
	ls, err := sanlock.OpenAt(env.Real{}, diskOf(at), s.options)
	if err == nil && ls.Info().Name != at.Lockspace {
		err = fmt.Errorf("%w: it holds lockspace %q, not %q", errs.ErrNotLockspace, ls.Info().Name, at.Lockspace)
	}
	if err != nil {
		return nil, fmt.Errorf("%s: %w", diskOf(at).String(), err)
	}
	ls.File = at.Volume
	return ls, nil
}

// standIn returns a lockspace with no area, which shows the group's resources.
func (s *Storage) standIn(name string, g *group, problem error) *sanlock.Lockspace {
	info := format.Info{Name: name, IOTimeout: s.timeout(), Problem: problem}
	if len(g.Lockspaces) > 0 {
		at := g.Lockspaces[0]
		if info.Path, info.Offset = at.Volume.Path(), at.Offset; at.UUID != [16]byte{} {
			info.UUID = format.UUID(at.UUID)
		}
	}
	return sanlock.StandIn(info, g.Geometry(), s.options)
}

func isStandIn(ls format.Lockspace) bool {
	old, ok := ls.(*sanlock.Lockspace)
	return ok && old.StandInFor() != nil
}
