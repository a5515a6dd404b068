package ondisk

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

const (
	indexVersion = 0x00010002

	// EntrySize is the size of an index entry. Entries follow the header's sector.
	EntrySize = 64
	// LedgerAt is where the ledger is in the header's sector.
	LedgerAt = extensionAt
	// IndexLeaseName names the resource that guards changes to an index.
	IndexLeaseName = "rindex_lease"
)

// IndexHeader begins a resource index.
type IndexHeader struct {
	Magic, Version, Flags, SectorSize uint32
	MaxResources                      uint32
	Offset                            uint64
	Lockspace                         string
}

// NewIndexHeader returns the header of an index with as many entries as g allows.
func NewIndexHeader(g Geometry, lockspace string, offset int64) IndexHeader {
	return IndexHeader{IndexMagic, indexVersion, g.indexFlag(), uint32(g.SectorSize), uint32(g.MaxResources()), uint64(offset), lockspace}
}

// DecodeIndexHeader decodes without judging; see Check.
func DecodeIndexHeader(b []byte) IndexHeader {
	return IndexHeader{
		Magic: le.Uint32(b[0:]), Version: le.Uint32(b[4:]), Flags: le.Uint32(b[8:]), SectorSize: le.Uint32(b[12:]),
		MaxResources: le.Uint32(b[16:]), Offset: le.Uint64(b[24:]), Lockspace: getName(b[32:80]),
	}
}

// Encode writes the header.
func (h IndexHeader) Encode(b []byte) {
	le.PutUint32(b[0:], h.Magic)
	le.PutUint32(b[4:], h.Version)
	le.PutUint32(b[8:], h.Flags)
	le.PutUint32(b[12:], h.SectorSize)
	le.PutUint32(b[16:], h.MaxResources)
	le.PutUint64(b[24:], h.Offset)
	putName(b[32:80], h.Lockspace)
}

// Geometry returns the shape that the header declares.
func (h IndexHeader) Geometry() (Geometry, error) { return storedGeometry(h.SectorSize, h.Flags&0xF) }

// Check returns the number of entries, or why h is not the index of the
// lockspace at this offset.
func (h IndexHeader) Check(g Geometry, lockspace string, offset int64) (int, error) {
	stored, _ := h.Geometry()
	switch {
	case h.Magic != IndexMagic:
		return 0, fmt.Errorf("%w: the index's magic is %#x, not %#x", errs.ErrDamaged, h.Magic, IndexMagic)
	case h.Version>>16 != indexVersion>>16 || h.Flags&^0xF != 0:
		return 0, fmt.Errorf("%w: the index has version %#x and flags %#x", errs.ErrUnsupported, h.Version, h.Flags)
	case h.Lockspace != lockspace:
		return 0, fmt.Errorf("%w: the index belongs to lockspace %q, not %q", errs.ErrDamaged, h.Lockspace, lockspace)
	case h.Offset != uint64(offset):
		return 0, fmt.Errorf("%w: the index at offset %d was made for offset %d", errs.ErrDamaged, offset, h.Offset)
	case stored != g:
		return 0, fmt.Errorf("%w: the index's sector size %d and flags %#x are not its lockspace's %v", errs.ErrDamaged, h.SectorSize, h.Flags, g)
	case h.MaxResources == 0 || h.MaxResources > uint32(g.MaxResources()):
		return g.MaxResources(), nil
	}
	return int(h.MaxResources), nil
}

// Entry names one resource area. The zero Entry is free.
type Entry struct {
	Offset uint64
	Name   string
}

// DecodeEntry decodes the EntrySize bytes that begin b.
func DecodeEntry(b []byte) Entry { return Entry{le.Uint64(b), getName(b[16:EntrySize])} }

// Encode replaces the EntrySize bytes that begin b.
func (e Entry) Encode(b []byte) {
	clear(b[:EntrySize])
	le.PutUint64(b, e.Offset)
	putName(b[16:EntrySize], e.Name)
}

// Ledger remembers what deletions leave behind. It shares the header's sector.
type Ledger struct {
	Lver        uint64 // the highest that a deleted resource reached
	Used        uint32 // entries below this one may have had a resource
	LastDeleted uint32 // the entry whose area should be reused last
}

// DecodeLedger returns the ledger, if the sector has one.
func DecodeLedger(sector []byte) (Ledger, bool) {
	if !ledgerExtension.present(sector) {
		return Ledger{}, false
	}
	body := ledgerExtension.body(sector)
	return Ledger{le.Uint64(body), le.Uint32(body[8:]), le.Uint32(body[12:])}, true
}

// LedgerDamaged reports whether other bytes stand in the ledger's place.
func LedgerDamaged(sector []byte) bool { return ledgerExtension.garbled(sector) }

// LedgerIsNewer reports whether those bytes are a ledger of an unknown version.
func LedgerIsNewer(sector []byte) bool { return ledgerExtension.newer(sector) }

// Encode writes the ledger into the header's sector, and keeps the header.
func (l Ledger) Encode(sector []byte) {
	body := ledgerExtension.body(sector)
	clear(body)
	le.PutUint64(body, l.Lver)
	le.PutUint32(body[8:], l.Used)
	le.PutUint32(body[12:], l.LastDeleted)
	ledgerExtension.seal(sector)
}
