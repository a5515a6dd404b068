// Package rindex maps resource names to areas.
//
// Reading needs no lease. Changes need the index's own lease, which the caller
// holds. The entry is the truth: a resource exists exactly while an entry names
// it, and each change takes effect with one sector write, so a crash at any
// step leaves the name either wholly there or wholly absent.
package rindex

import (
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Resource is a name and the offset of its area.
type Resource struct {
	Name   string
	Offset int64
}

// Storage is a device with a lockspace at its start.
type Storage struct {
	Device    blockio.Device
	Geometry  ondisk.Geometry
	Lockspace string
	Timeout   time.Duration
}

func (s Storage) readSectors(off int64, count int) ([]byte, error) {
	buf := make([]byte, s.Geometry.Sectors(count))
	return buf, s.Device.Read(buf, off, s.Timeout)
}

func (s Storage) write(p []byte, off int64) error { return s.Device.Write(p, off, s.Timeout) }

// The areas of storage with an index, counted in align sizes.
const (
	headerArea = 1
	leaseArea  = 2
	// FirstArea is the first resource's, and so the size of storage that has none.
	FirstArea = 3
)

// Index is sanlock's resource index, in its usual place after the lockspace.
type Index struct {
	Storage
	entries int
}

// Open returns the index, or nil if the storage has none.
func Open(s Storage) (*Index, error) {
	x := &Index{Storage: s}
	sector, err := x.readOrBlank(x.offset())
	if err != nil || ondisk.Magic(sector) != ondisk.IndexMagic {
		return nil, err
	}
	if x.entries, err = ondisk.DecodeIndexHeader(sector).Check(s.Geometry, s.Lockspace, x.offset()); err != nil {
		return nil, err
	}
	return x, nil
}

// Format writes an empty index and its lease.
func Format(s Storage, numHosts int) error {
	g, x := s.Geometry, Index{Storage: s}
	leader := ondisk.NewResourceLeader(g, s.Lockspace, ondisk.IndexLeaseName, numHosts)
	if err := s.write(ondisk.NewResource(leader, g.Align), x.Lease().Offset); err != nil {
		return err
	}
	area := make([]byte, g.Align)
	ondisk.NewIndexHeader(g, s.Lockspace, x.offset()).Encode(area)
	return s.write(area, x.offset())
}

// Lease returns the resource that guards changes.
func (x *Index) Lease() Resource {
	return Resource{ondisk.IndexLeaseName, leaseArea * x.Geometry.Align}
}

// List returns the resources in the order of their entries. Where a name is
// repeated, the first is the resource, as in sanlock.
func (x *Index) List() ([]Resource, error) {
	t, err := x.load()
	if err != nil {
		return nil, err
	}
	var resources []Resource
	seen := map[string]bool{}
	for i := range x.entries {
		if name := t.entry(i).Name; name != "" && !seen[name] {
			seen[name] = true
			resources = append(resources, Resource{name, x.areaOf(i)})
		}
	}
	return resources, nil
}

// Has reads one sector, and reports whether r still exists.
func (x *Index) Has(r Resource) (bool, error) {
	sectorAt, within := x.locate(x.entryOf(r.Offset))
	sector, err := x.readSectors(x.offset()+sectorAt, 1)
	return err == nil && ondisk.DecodeEntry(sector[within:]).Name == r.Name, err
}

func (x *Index) offset() int64          { return headerArea * x.Geometry.Align }
func (x *Index) areaOf(entry int) int64 { return int64(FirstArea+entry) * x.Geometry.Align }
func (x *Index) entryOf(area int64) int { return int(area/x.Geometry.Align) - FirstArea }

// locate returns the offset of an entry's sector in the index, and the entry's in it.
func (x *Index) locate(entry int) (sector, within int64) {
	size := x.Geometry.Sectors(1)
	at := size + int64(entry)*ondisk.EntrySize
	return at - at%size, at % size
}

// table is the index as read.
type table struct {
	index *Index
	bytes []byte
}

func (x *Index) load() (table, error) {
	last, _ := x.locate(x.entries - 1)
	buf, err := x.readSectors(x.offset(), int(last)/x.Geometry.SectorSize+1)
	if err != nil {
		return table{}, err
	}
	_, err = ondisk.DecodeIndexHeader(buf).Check(x.Geometry, x.Lockspace, x.offset())
	return table{x, buf}, err
}

func (t table) entry(i int) ondisk.Entry {
	sector, within := t.index.locate(i)
	return ondisk.DecodeEntry(t.bytes[sector+within:])
}

func (t table) free(i int) bool { return t.entry(i) == ondisk.Entry{} }

func (t table) set(i int, e ondisk.Entry) error {
	x := t.index
	at, within := x.locate(i)
	sector := t.bytes[at:][:x.Geometry.SectorSize]
	e.Encode(sector[within:])
	return x.write(sector, x.offset()+at)
}
