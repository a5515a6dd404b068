package rindex

import (
	"cmp"
	"encoding/binary"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Store applies change to the sector at an offset in an index, and keeps the result
// unless that fails. It is where a caller makes the write safe: a mount by its lease and
// journal, a repair by saving the old bytes too, and Offline not at all.
type Store func(at int64, change func(sector []byte) error) error

// Writer makes every change to an index. Each is to one sector.
type Writer struct {
	Layout
	Store Store
}

// SetEntry replaces an entry, if check passes what is there.
func (w Writer) SetEntry(i int, e ondisk.Entry, check func(old ondisk.Entry) error) error {
	at, within := w.locate(i)
	return w.Store(at, func(sector []byte) error {
		err := check(ondisk.DecodeEntry(sector[within:]))
		if err == nil {
			e.Encode(sector[within:])
		}
		return err
	})
}

// SetHeader replaces the header, and keeps the ledger.
func (w Writer) SetHeader(h ondisk.IndexHeader) error {
	return w.Store(0, func(sector []byte) error {
		clear(sector[:ondisk.LedgerAt])
		h.Encode(sector)
		return nil
	})
}

// setMagic keeps the rest of the header, with any bytes that a newer sanlock has put there.
func (w Writer) setMagic(magic uint32) error {
	return w.Store(0, func(sector []byte) error {
		binary.LittleEndian.PutUint32(sector, magic)
		return nil
	})
}

// RaiseLedger writes the ledger that next works out from the header's sector. It
// never lowers one, since tokens would then come twice.
func (w Writer) RaiseLedger(next func(header []byte) (ondisk.Ledger, error)) error {
	return w.Store(0, func(sector []byte) error {
		l, err := next(sector)
		if err == nil {
			old, _ := ondisk.DecodeLedger(sector)
			l.Lver, l.Used = max(l.Lver, old.Lver), max(l.Used, old.Used)
			l.Encode(sector)
		}
		return err
	})
}

// inMemory returns a Writer of an image of the index.
func (x Layout) inMemory(area []byte) Writer {
	return Writer{x, func(at int64, change func([]byte) error) error { return change(area[at:][:x.Geometry.SectorSize]) }}
}

// FormatLease writes the index's lease, free.
func (x Layout) FormatLease(numHosts int) error {
	leader := ondisk.NewResourceLeader(x.Geometry, x.Lockspace, ondisk.IndexLeaseName, numHosts)
	return x.write(ondisk.NewResource(leader, x.Geometry.Align), x.Lease().Offset)
}

// Format writes an empty index and its lease, after a lockspace at offset 0.
func Format(s Storage, numHosts int) error {
	x, area := Layout{Storage: s, Offset: s.Geometry.Align}, make([]byte, s.Geometry.Align)
	if err := cmp.Or(x.inMemory(area).SetHeader(ondisk.NewIndexHeader(s.Geometry, s.Lockspace, x.Offset)), x.FormatLease(numHosts)); err != nil {
		return err
	}
	return s.write(area, x.Offset)
}
