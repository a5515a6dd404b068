// Package rindex maps resource names to areas: by sanlock's resource index, or
// where there is none by a scan of the leaders.
//
// Reading needs no lease. Changes need the index's own lease, which the caller
// holds, and an Editor. The entry is the truth: a resource exists exactly while an entry names
// it, and each change takes effect with one sector write, so a crash at any
// step leaves the name either wholly there or wholly absent.
package rindex

import (
	"errors"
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

// ReadPadded reads size bytes, of which those past the end of the storage are zeros.
func ReadPadded(dev blockio.Device, off, size int64, timeout time.Duration) ([]byte, error) {
	buf := make([]byte, size)
	if err := dev.Read(buf, off, timeout); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return nil, err
	}
	return buf, nil
}
func (s Storage) readSectors(off int64, count int) ([]byte, error) {
	buf := make([]byte, s.Geometry.Sectors(count))
	return buf, s.Device.Read(buf, off, s.Timeout)
}

// readOrBlank reads one sector, which is blank if the storage ends before it.
func (s Storage) readOrBlank(off int64) ([]byte, error) {
	sector, err := s.readSectors(off, 1)
	if errors.Is(err, blockio.ErrPastEnd) {
		return s.Geometry.NewSector(), nil
	}
	return sector, err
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

// Layout is where the parts of an index are.
type Layout struct {
	Storage
	Offset  int64
	Entries int
}

// Lease returns the resource that guards changes.
func (x Layout) Lease() Resource {
	return Resource{ondisk.IndexLeaseName, x.Offset + leaseArea*x.Geometry.Align}
}

// AreaOf is where the resource of an entry is.
func (x Layout) AreaOf(entry int) int64 { return x.Offset + int64(resourceArea+entry)*x.Geometry.Align }

// EntryOf returns the entry whose area has that offset, which the index must cover.
func (x Layout) EntryOf(offset int64) int {
	return int((offset-x.Offset)/x.Geometry.Align) - resourceArea
}

// Covers reports whether an offset is in an area that the index hands out.
func (x Layout) Covers(offset int64) bool {
	return offset >= x.AreaOf(0) && offset < x.AreaOf(x.Entries)
}

// Named returns what an entry holds when its resource has that name.
func (x Layout) Named(entry int, name string) ondisk.Entry {
	return ondisk.Entry{Offset: uint64(x.AreaOf(entry)), Name: name}
}

// locate returns the offset of an entry's sector in the index, and the entry's in it.
func (x Layout) locate(entry int) (sector, within int64) {
	size := x.Geometry.Sectors(1)
	at := size + int64(entry)*ondisk.EntrySize
	return at - at%size, at % size
}

// closedMagic ("LFSX") stands in the header of an index whose file is being
// removed. It is not an extension, so that sanlock makes no resource there either.
const closedMagic = 0x5853464c

func isHeader(sector []byte) bool {
	return ondisk.Magic(sector) == ondisk.IndexMagic || ondisk.Magic(sector) == closedMagic
}

// DecodeHeader takes a closed index for a sound one: the next change opens it again.
func DecodeHeader(sector []byte) ondisk.IndexHeader {
	h := ondisk.DecodeIndexHeader(sector)
	if h.Magic == closedMagic {
		h.Magic = ondisk.IndexMagic
	}
	return h
}
