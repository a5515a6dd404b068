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

func (s Storage) write(p []byte, off int64) error { return s.Device.Write(p, off, s.Timeout) }

// Index is sanlock's resource index. Copies share what they have read.
type Index struct {
	Layout
	// Guest says that others lay out the device, so a free entry's area may be in use.
	Guest bool

	table *table
}

// Open returns the index at an offset, or nil if there is none.
func Open(s Storage, offset int64) (*Index, error) {
	x := &Index{Layout: Layout{Storage: s, Offset: offset}}
	sector, err := x.readOrBlank(offset)
	if err != nil || !isHeader(sector) {
		return nil, err
	}
	if x.Entries, err = x.checkHeader(sector); err != nil {
		return nil, err
	}
	x.table = new(table)
	return x, nil
}

func (x *Index) checkHeader(sector []byte) (entries int, err error) {
	return DecodeHeader(sector).Check(x.Geometry, x.Lockspace, x.Offset)
}

// Has reads one sector, and reports whether r still exists.
func (x *Index) Has(r Resource) (bool, error) {
	sectorAt, within := x.locate(x.EntryOf(r.Offset))
	sector, err := x.readSectors(x.Offset+sectorAt, 1)
	return err == nil && ondisk.DecodeEntry(sector[within:]).Name == r.Name, err
}
