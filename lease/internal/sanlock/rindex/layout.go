package rindex

import "github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"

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
