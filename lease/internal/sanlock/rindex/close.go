package rindex

import "github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"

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

// Closed reports whether, at the last Load, a removal of the file had begun.
func (x *Index) Closed() bool {
	x.table.mu.Lock()
	defer x.table.mu.Unlock()
	return ondisk.Magic(x.table.bytes) == closedMagic
}

// SetClosed marks that a removal has begun, or has been cancelled.
func (e *Editor) SetClosed(closed bool) error {
	header, magic, change := e.usage().header, uint32(ondisk.IndexMagic), ondisk.OpenIndex
	if closed {
		if err := e.checkHeaderStays(); err != nil {
			return err
		}
		magic, change = closedMagic, ondisk.CloseIndex
	}
	if err := e.announce(change, 0, ""); err != nil {
		return err
	}
	return Writer{e.Layout, func(at int64, change func([]byte) error) error { return e.store(at, header, change) }}.setMagic(magic)
}
