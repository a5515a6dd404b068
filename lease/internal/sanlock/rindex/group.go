package rindex

import (
	"cmp"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Site is an area on a volume, which is whatever the caller knows a device by.
type Site[V comparable] struct {
	Volume V
	Area
}

// Group is all that bears one lockspace's name, in the order in which it was found.
type Group[V comparable] struct {
	Lockspaces, Indexes, Resources []Site[V]

	geometry ondisk.Geometry
}

// Geometry is a guess for when the lockspace does not tell: that of any sound area, or the largest.
func (g *Group[V]) Geometry() ondisk.Geometry {
	return cmp.Or(g.geometry, ondisk.Geometry{SectorSize: ondisk.MaxSector, Align: 8 * ondisk.MiB})
}

// Groups sorts the areas of scans by the name of their lockspace.
type Groups[V comparable] map[string]*Group[V]

// Of returns the group of that name, which it makes if need be.
func (gs Groups[V]) Of(name string) *Group[V] {
	if gs[name] == nil {
		gs[name] = new(Group[V])
	}
	return gs[name]
}

// Add files an area. A lockspace that is met twice is not its own rival.
func (gs Groups[V]) Add(volume V, a Area) {
	g, at := gs.Of(a.Lockspace), Site[V]{volume, a}
	switch g.geometry = cmp.Or(a.Geometry, g.geometry); a.Kind {
	case LockspaceArea:
		if !slices.ContainsFunc(g.Lockspaces, func(o Site[V]) bool { return o.Volume == volume && o.Offset == a.Offset }) {
			g.Lockspaces = append(g.Lockspaces, at)
		}
	case IndexArea:
		g.Indexes = append(g.Indexes, at)
	case ResourceArea:
		g.Resources = append(g.Resources, at)
	}
}
