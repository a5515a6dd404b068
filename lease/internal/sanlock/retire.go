package sanlock

import (
	"encoding/binary"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A lockspace that has been converted has another magic in each slot, so no host of any
// release can join it. The second half of the first slot then has a Retirement.

// RetiredMagic is "LFSR".
const RetiredMagic = 0x5253464c

const (
	successorAt = ondisk.MinSector / 2
	converterAt = successorAt + 16
	finalAt     = converterAt + 8
)

// ErrRetired is the problem of such a lockspace.
var ErrRetired = fmt.Errorf("%w: it was converted to the native format; if that was cut short, run it again", errs.ErrNotLockspace)

// Retirement says what a lockspace is converted to, and whether that is past undoing.
type Retirement struct {
	Successor [16]byte
	Converter uint64
	Final     bool
}

// RetirementOf takes the start of the storage.
func RetirementOf(area []byte) (r Retirement, retired bool) {
	return Retirement{[16]byte(area[successorAt:]), binary.LittleEndian.Uint64(area[converterAt:]), area[finalAt] != 0}, ondisk.Magic(area) == RetiredMagic
}

// Retired returns the bytes of a lockspace's area once it is retired, or with nil once that is undone.
func Retired(area []byte, r *Retirement) []byte {
	area = slices.Clone(area)
	from, to := uint32(RetiredMagic), uint32(ondisk.DeltaMagic)
	clear(area[successorAt : finalAt+1])
	if r != nil {
		from, to = to, from
		binary.LittleEndian.PutUint32(area, to) // even if the first slot is damaged
		binary.LittleEndian.PutUint64(area[converterAt:], r.Converter)
		if copy(area[successorAt:], r.Successor[:]); r.Final {
			area[finalAt] = 1
		}
	}
	for sector := range slices.Chunk(area, ondisk.MinSector) {
		if ondisk.Magic(sector) == from {
			binary.LittleEndian.PutUint32(sector, to)
		}
	}
	return area
}

// HighestDeleted returns the highest token of a resource that the index no longer has.
func (ls *Lockspace) HighestDeleted() (uint64, error) {
	if ls.index == nil {
		return 0, nil
	}
	header := ls.storage.Geometry.NewSector()
	err := ls.index.Device.Read(header, ls.index.Offset, ls.storage.Timeout)
	ledger, _ := ondisk.DecodeLedger(header)
	return ledger.Lver, err
}
