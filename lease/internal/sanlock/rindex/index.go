package rindex

import (
	"bytes"
	"errors"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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

// table is the index as last read. Only the sectors that have changed are
// decoded again, so that a read costs the same however many names there are.
type table struct {
	buffers sync.Pool

	mu      sync.Mutex
	begun   uint64 // counts reads and writes
	current uint64 // the one that the table shows
	bytes   []byte
	taken   []bool
	byName  map[string][]int // the entries, in order
	// quietAt is an lver at which the index's lease was free before the read, or unknown.
	quietAt uint64
}

const unknown = ^uint64(0)

// Load reads the whole index.
func (x *Index) Load() error {
	// Trouble with the lease is for those who need it.
	quietAt := unknown
	sector, err := x.readOrBlank(x.Lease().Offset)
	if errors.Is(err, blockio.ErrTimeout) {
		return err
	}
	if l := ondisk.DecodeLeader(sector); err == nil && !l.Held() && l.CheckResource(x.Lockspace, ondisk.IndexLeaseName) == nil {
		quietAt = l.Lver
	}
	t := x.table
	t.mu.Lock()
	t.begun++
	read := t.begun
	t.mu.Unlock()

	buf, ok := t.buffers.Get().(*[]byte)
	if !ok {
		last, _ := x.locate(x.Entries - 1)
		buf = new(make([]byte, last+x.Geometry.Sectors(1)))
	}
	defer t.buffers.Put(buf)
	if err := x.Device.Read(*buf, x.Offset, x.Timeout); err != nil {
		return err
	}
	if _, err := x.checkHeader(*buf); err != nil {
		return err
	}

	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes == nil {
		t.bytes, t.taken, t.byName = make([]byte, len(*buf)), make([]bool, x.Entries), map[string][]int{}
	}
	if read > t.current { // else the table shows something later
		t.current, t.quietAt = read, quietAt
		t.update(x, 0, *buf)
	}
	return nil
}

// loadedAfter reports whether the index's lease was free at that lver when the table was read.
func (t *table) loadedAfter(lver uint64) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.bytes != nil && t.quietAt == lver
}

// wrote shows the table a write by the holder of the index's lease.
func (t *table) wrote(x *Index, at int64, sector []byte) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.bytes != nil {
		t.begun++
		t.current, t.quietAt = t.begun, unknown
		t.update(x, at, sector)
	}
}

// update takes sectors from the given offset in the index, under t.mu.
func (t *table) update(x *Index, at int64, sectors []byte) {
	size := x.Geometry.SectorSize
	for sector := range slices.Chunk(sectors, size) {
		old := t.bytes[at:][:size]
		if !bytes.Equal(old, sector) {
			first := (int(at) - size) / ondisk.EntrySize
			for i, within := first, 0; at > 0 && i < x.Entries && within < size; i, within = i+1, within+ondisk.EntrySize {
				t.change(i, ondisk.DecodeEntry(old[within:]), ondisk.DecodeEntry(sector[within:]))
			}
			copy(old, sector)
		}
		at += int64(size)
	}
}

func (t *table) change(i int, from, to ondisk.Entry) {
	if t.taken[i] = (to != ondisk.Entry{}); from.Name == to.Name {
		return
	}
	if t.byName[from.Name] = slices.DeleteFunc(t.byName[from.Name], func(j int) bool { return j == i }); len(t.byName[from.Name]) == 0 {
		delete(t.byName, from.Name)
	}
	if to.Name != "" {
		t.byName[to.Name] = append(t.byName[to.Name], i)
		slices.Sort(t.byName[to.Name])
	}
}

// Recall returns the offsets that had the name at the last Load, without I/O.
// sanlock lets a name be made twice.
func (x *Index) Recall(name string) (offsets []int64) {
	x.table.mu.Lock()
	defer x.table.mu.Unlock()
	for _, i := range x.table.byName[name] {
		offsets = append(offsets, x.AreaOf(i))
	}
	return offsets
}

// RecallAll returns the resources of the last Load, in the order of their entries.
func (x *Index) RecallAll() []Resource {
	t := x.table
	t.mu.Lock()
	defer t.mu.Unlock()
	resources := make([]Resource, 0, len(t.byName))
	for i, taken := range t.taken {
		if !taken {
			continue
		}
		sector, within := x.locate(i)
		if name := ondisk.DecodeEntry(t.bytes[sector+within:]).Name; name != "" {
			resources = append(resources, Resource{name, x.AreaOf(i)})
		}
	}
	return resources
}

// Closed reports whether, at the last Load, a removal of the file had begun.
func (x *Index) Closed() bool {
	x.table.mu.Lock()
	defer x.table.mu.Unlock()
	return ondisk.Magic(x.table.bytes) == closedMagic
}

// usage is what a change needs of the table.
type usage struct {
	index  *Index
	header []byte
	taken  []bool
}

func (x *Index) usage() usage {
	t := x.table
	t.mu.Lock()
	defer t.mu.Unlock()
	return usage{x, slices.Clone(x.Geometry.Sector(t.bytes, 0)), slices.Clone(t.taken)}
}
