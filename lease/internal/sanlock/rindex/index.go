// Package rindex maps resource names to areas: by sanlock's resource index, or
// where there is none by a scan of the leaders.
//
// Reading needs no lease. Changes need the index's own lease, which the caller
// holds, and an Editor. The entry is the truth: a resource exists exactly while an entry names
// it, and each change takes effect with one sector write, so a crash at any
// step leaves the name either wholly there or wholly absent.
package rindex

import (
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Resource is a name and the offset of its area.
type Resource struct {
	Name   string
	Offset int64
}

// Storage is a device with areas of a lockspace.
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

// The areas of an index, counted in align sizes from its header.
const (
	leaseArea    = 1
	resourceArea = 2
)

// FirstArea is the first resource's on storage that begins with the lockspace
// and its index, and so the size of such storage while it has none.
const FirstArea = 1 + resourceArea

// Index is sanlock's resource index. Copies share what they have read.
type Index struct {
	Storage
	// Guest says that others lay out the device, so a free entry's area may be in use.
	Guest bool

	offset  int64
	entries int
	table   *table
}

// Open returns the index at an offset, or nil if there is none.
func Open(s Storage, offset int64) (*Index, error) {
	x := &Index{Storage: s, offset: offset}
	sector, err := x.readOrBlank(offset)
	if err != nil || !isHeader(sector) {
		return nil, err
	}
	if x.entries, err = x.checkHeader(sector); err != nil {
		return nil, err
	}
	x.table = new(table)
	return x, nil
}

func (x *Index) checkHeader(sector []byte) (entries int, err error) {
	return DecodeHeader(sector).Check(x.Geometry, x.Lockspace, x.offset)
}

// Format writes an empty index and its lease, after a lockspace at offset 0.
func Format(s Storage, numHosts int) error {
	g, x := s.Geometry, Index{Storage: s, offset: s.Geometry.Align}
	leader := ondisk.NewResourceLeader(g, s.Lockspace, ondisk.IndexLeaseName, numHosts)
	if err := s.write(ondisk.NewResource(leader, g.Align), x.Lease().Offset); err != nil {
		return err
	}
	area := make([]byte, g.Align)
	ondisk.NewIndexHeader(g, s.Lockspace, x.offset).Encode(area)
	return s.write(area, x.offset)
}

// Lease returns the resource that guards changes.
func (x *Index) Lease() Resource {
	return Resource{ondisk.IndexLeaseName, x.offset + leaseArea*x.Geometry.Align}
}

// Covers reports whether an offset is in an area that the index hands out.
func (x *Index) Covers(offset int64) bool {
	return offset >= x.areaOf(0) && offset < x.areaOf(x.entries)
}

// Has reads one sector, and reports whether r still exists.
func (x *Index) Has(r Resource) (bool, error) {
	sectorAt, within := x.locate(x.entryOf(r.Offset))
	sector, err := x.readSectors(x.offset+sectorAt, 1)
	return err == nil && ondisk.DecodeEntry(sector[within:]).Name == r.Name, err
}

func (x *Index) areaOf(entry int) int64 { return x.offset + int64(resourceArea+entry)*x.Geometry.Align }
func (x *Index) entryOf(area int64) int { return int((area-x.offset)/x.Geometry.Align) - resourceArea }

// locate returns the offset of an entry's sector in the index, and the entry's in it.
func (x *Index) locate(entry int) (sector, within int64) {
	size := x.Geometry.Sectors(1)
	at := size + int64(entry)*ondisk.EntrySize
	return at - at%size, at % size
}

// set changes one entry from what the caller took it to be, and reports whether it was.
func (x *Index) set(i int, was func(ondisk.Entry) bool, e ondisk.Entry) (bool, error) {
	at, within := x.locate(i)
	sector, err := x.readSectors(x.offset+at, 1)
	if err != nil || !was(ondisk.DecodeEntry(sector[within:])) {
		return false, err
	}
	e.Encode(sector[within:])
	if err := x.write(sector, x.offset+at); err != nil {
		return false, err
	}
	x.table.wrote(x, at, sector)
	return true, nil
}
