package ondisk

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

// Member marks an area as one of a resource's several disks. It is in the area's
// last sector, which sanlock writes only when it formats. The zero value is no mark.
type Member struct {
	// Set is random if the disks were marked as they were formatted. Otherwise it is
	// zero: hosts that race to mark them could not agree on anything else.
	Set   [16]byte
	Disk  uint64 // random, to tell the disks apart
	Disks int
	// Complete says that every disk of the set has had a mark.
	Complete bool
}

const memberComplete = 0x1

// MemberOffset is where the sector with an area's mark begins.
func (g Geometry) MemberOffset() int64 { return g.Align - g.Sectors(1) }

// DecodeMember returns the mark in a sector, if any. One that is damaged does not
// count as absent, or its disk would pass for a whole resource.
func DecodeMember(sector []byte) (Member, error) {
	if Magic(sector[extensionAt:]) != uint32(memberExtension) {
		return Member{}, nil
	}
	body := memberExtension.body(sector)
	m := Member{
		Set:      [16]byte(body),
		Disk:     le.Uint64(body[16:]),
		Disks:    int(le.Uint16(body[24:])),
		Complete: le.Uint16(body[26:])&memberComplete != 0,
	}
	if !memberExtension.present(sector) || m.Disks < 2 {
		return Member{}, fmt.Errorf("%w: its mark as one of several disks cannot be read", errs.ErrDamaged)
	}
	return m, nil
}

// Encode writes the mark.
func (m Member) Encode(sector []byte) {
	body := memberExtension.body(sector)
	copy(body, m.Set[:])
	le.PutUint64(body[16:], m.Disk)
	le.PutUint16(body[24:], uint16(m.Disks))
	if m.Complete {
		le.PutUint16(body[26:], memberComplete)
	}
	memberExtension.seal(sector)
}
