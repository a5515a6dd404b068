package rindex

import (
	"cmp"
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Kind is what an area is for.
type Kind int

const (
	Nothing Kind = iota // a hole, foreign data, or a cleared resource
	LockspaceArea
	IndexArea
	ResourceArea
)

// placeholder is the name of LVM's free resource slots, and of its removed lockspaces.
const placeholder = "#unused"

// Area is what the first sector of an area claims.
type Area struct {
	Kind            Kind
	Offset          int64
	Lockspace, Name string
	// Geometry is zero if the record is damaged.
	Geometry ondisk.Geometry
	// UUID is that of a lockspace which leasefs made.
	UUID [16]byte
	// Whole marks the index of such a lockspace, which has the rest of the device.
	Whole bool
}

// Scanner finds the areas of a device by their first sectors.
type Scanner struct {
	Device  blockio.Device
	Timeout time.Duration
	// Progress, if set, is told each offset before it is read.
	Progress func(offset int64)
}

// maxFailures is how many slots in a row may be unreadable before the device is.
const maxFailures = 8

// Scan reads one sector of each area, and of each MiB between them, to the end.
// Where it cannot read, the areas of the last scan stand, and the error says why.
func (s Scanner) Scan(ctx context.Context, last []Area) (areas []Area, trouble error) {
	for offset, failures := int64(0), 0; ; {
		if s.Progress != nil {
			s.Progress(offset)
		}
		a, err := s.Probe(offset)
		if errors.Is(err, blockio.ErrPastEnd) {
			return areas, trouble
		}
		if failures++; err == nil {
			failures = 0
		}
		if err = cmp.Or(context.Cause(ctx), err); err != nil {
			trouble = cmp.Or(trouble, err)
			i, found := slices.BinarySearchFunc(last, offset, func(a Area, offset int64) int { return cmp.Compare(a.Offset, offset) })
			if failures == maxFailures || ctx.Err() != nil || errors.Is(err, blockio.ErrTimeout) || errors.Is(err, blockio.ErrPending) {
				return append(areas, last[i:]...), trouble
			}
			if a = (Area{}); found {
				a = last[i]
			}
		}
		step := max(a.Geometry.Align, ondisk.MiB)
		if a.Kind == LockspaceArea && offset%step != 0 {
			a, step = Area{}, ondisk.MiB // what is left of one whose beginning is damaged
		}
		if a.Kind != Nothing {
			a.Whole = len(areas) == 1 && a.indexes(areas[0])
			if areas = append(areas, a); a.Whole {
				return areas, trouble
			}
		}
		offset += step
	}
}

// indexes reports whether a is the index that leasefs made with the lockspace.
func (a Area) indexes(l Area) bool {
	return a.Kind == IndexArea && l.Offset == 0 && l.UUID != [16]byte{} &&
		a.Offset == l.Geometry.Align && a.Geometry == l.Geometry && a.Lockspace == l.Lockspace
}

// Probe reads the sector at an offset, and for a lockspace its settings too.
func (s Scanner) Probe(offset int64) (Area, error) {
	sector := make([]byte, s.Device.SectorSize())
	if err := s.Device.Read(sector, offset, s.Timeout); err != nil {
		return Area{}, err
	}
	a := Area{Offset: offset}
	if isHeader(sector) {
		h := DecodeHeader(sector)
		a.Kind, a.Lockspace = IndexArea, h.Lockspace
		g, _ := h.Geometry()
		if _, err := h.Check(g, h.Lockspace, offset); err == nil {
			a.Geometry = g
		}
		return a, nil
	}
	l := ondisk.DecodeLeader(sector)
	if l.Intact() {
		a.Geometry, _ = l.Geometry()
	}
	switch a.Lockspace = l.Lockspace; {
	case isKind(sector, ondisk.ResourceMagic):
		a.Kind, a.Name = ResourceArea, l.Name
	case l.Magic != 0 && isKind(sector, ondisk.DeltaMagic), offset == 0 && l.Magic != 0 && !l.Intact():
		return s.probeLockspace(a, l)
	case l.Magic != ondisk.ClearedMagic:
		a.Geometry = ondisk.Geometry{}
	}
	return a, nil
}

// isKind also recognises a leader whose magic is all that is damaged.
func isKind(sector []byte, magic uint32) bool {
	if ondisk.Magic(sector) == magic {
		return true
	}
	repaired := slices.Clone(sector[:ondisk.MinSector])
	binary.LittleEndian.PutUint32(repaired, magic)
	return ondisk.DecodeLeader(repaired).Intact()
}

func (s Scanner) probeLockspace(a Area, first ondisk.Leader) (Area, error) {
	if a.Geometry == (ondisk.Geometry{}) {
		slot, g, err := s.FirstSlot(a.Offset)
		if err != nil || g == (ondisk.Geometry{}) && first.Magic != ondisk.DeltaMagic {
			return Area{}, err
		}
		a.Lockspace, a.Geometry = slot.Lockspace, g
	}
	// Joining from the middle of a lockspace would write other hosts' slots.
	if g := a.Geometry; a.Offset >= g.Sectors(1) && g.SectorSize >= s.Device.SectorSize() {
		before, err := Storage{Device: s.Device, Geometry: g, Timeout: s.Timeout}.readSectors(a.Offset-g.Sectors(1), 1)
		if err != nil || ondisk.Magic(before) == ondisk.DeltaMagic {
			return Area{}, err
		}
	}
	g := a.Geometry
	if a.Kind = LockspaceArea; g == (ondisk.Geometry{}) {
		return a, nil
	}
	// One whose sectors are too small to use here is still known by its UUID.
	unit := ondisk.Geometry{SectorSize: max(g.SectorSize, s.Device.SectorSize()), Align: g.Align}
	sector, err := Storage{Device: s.Device, Geometry: unit, Timeout: s.Timeout}.readOrBlank(a.Offset + g.Align - unit.Sectors(1))
	if err != nil {
		return a, err
	}
	settings, _ := ondisk.DecodeSettings(sector[len(sector)-g.SectorSize:], g)
	a.UUID = settings.UUID
	return a, nil
}

// FirstSlot returns a slot that gives the name and shape of the lockspace at an
// offset: damage to one must not shut out every other host. If none does, it
// returns the first record, and no geometry.
func (s Scanner) FirstSlot(offset int64) (ondisk.Leader, ondisk.Geometry, error) {
	buf, err := ReadPadded(s.Device, offset, 4*ondisk.MaxSector, s.Timeout)
	if err != nil {
		return ondisk.Leader{}, ondisk.Geometry{}, err
	}
	// The first sector is written last, so without it the formatting was cut short.
	for at := 0; at < len(buf) && ondisk.Magic(buf) != 0; at += ondisk.MinSector {
		slot := ondisk.DecodeLeader(buf[at:])
		if g, err := slot.Geometry(); slot.Magic == ondisk.DeltaMagic && slot.Intact() && err == nil {
			return slot, g, nil
		}
	}
	return ondisk.DecodeLeader(buf), ondisk.Geometry{}, nil
}

// Has reads one sector, and reports whether it is still the leader of r.
func (s Scanner) Has(lockspace string, r Resource) (bool, error) {
	a, err := s.Probe(r.Offset)
	if errors.Is(err, blockio.ErrPastEnd) {
		err = nil
	}
	return a.Kind == ResourceArea && a.Lockspace == lockspace && a.Name == r.Name, err
}

// Shown returns the areas less those that stand for nothing: placeholders, empty
// names, and the lease of an index.
func Shown(areas []Area) (shown []Area) {
	for i, a := range areas {
		switch {
		case a.Lockspace == "", a.Lockspace == placeholder && a.UUID == [16]byte{}:
		case a.Kind != ResourceArea:
			shown = append(shown, a)
		case a.Name == "", a.Name == placeholder:
		case a.Name == ondisk.IndexLeaseName && i > 0 && areas[i-1].Kind == IndexArea:
		default:
			shown = append(shown, a)
		}
	}
	return shown
}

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
