package ondisk

import (
	"fmt"
	"math/bits"

	"github.com/leasefs/leasefs/lease/internal/errs"
)

// MiB is the smallest area.
const MiB = 1 << 20

// Geometry is the shape of an area.
type Geometry struct {
	SectorSize int
	Align      int64 // the size of an area
}

// NewGeometry checks a pair of sizes. An align of 0 means sanlock's default for
// the sector size.
func NewGeometry(sectorSize int, align int64) (Geometry, error) {
	if align == 0 {
		align = MiB
		if sectorSize == MaxSector {
			align = 8 * MiB
		}
	}
	g := Geometry{sectorSize, align}
	switch g {
	case Geometry{512, MiB}, Geometry{4096, MiB}, Geometry{4096, 2 * MiB}, Geometry{4096, 4 * MiB}, Geometry{4096, 8 * MiB}:
		return g, nil
	}
	return Geometry{}, fmt.Errorf("%w: sector size and align size %v; use 512/1M, 4096/1M, 4096/2M, 4096/4M or 4096/8M", errs.ErrInvalid, g)
}

func (g Geometry) String() string {
	if g.Align%MiB != 0 {
		return fmt.Sprintf("%d/%d", g.SectorSize, g.Align)
	}
	return fmt.Sprintf("%d/%dM", g.SectorSize, g.Align/MiB)
}

// MaxHosts is the number of slots in a lockspace, and the most dblocks in a resource.
func (g Geometry) MaxHosts() int { return int(g.Align) / g.SectorSize / 256 * 250 }

// MaxResources is the most entries in an index.
func (g Geometry) MaxResources() int { return int(g.Align/MiB) * 16000 }

// Sectors is the size of n sectors, and so the offset of sector n.
func (g Geometry) Sectors(n int) int64 { return int64(n) * int64(g.SectorSize) }

// NewSector returns a zeroed sector.
func (g Geometry) NewSector() []byte { return make([]byte, g.SectorSize) }

// Sector returns sector n of b.
func (g Geometry) Sector(b []byte, n int) []byte { return b[g.Sectors(n):g.Sectors(n+1)] }

func (g Geometry) indexFlag() uint32  { return uint32(g.Align / MiB) }
func (g Geometry) leaderFlag() uint32 { return g.indexFlag() << 4 }

// storedGeometry reads a geometry from a sector size and index-style flags.
// sanlock 3.6 and older set no flag.
func storedGeometry(sectorSize, flags uint32) (Geometry, error) {
	g, err := NewGeometry(int(sectorSize), int64(flags)*MiB)
	if err != nil || bits.OnesCount32(flags) > 1 {
		return Geometry{}, fmt.Errorf("%w: sector size %d with align flags %#x is not a geometry", errs.ErrDamaged, sectorSize, flags)
	}
	return g, nil
}
