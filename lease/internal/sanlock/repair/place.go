package repair

import (
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// Volume is a file or a block device.
type Volume struct {
	Path   string
	Device blockio.Device
}

// place is where a record or an area begins.
type place struct {
	Volume
	offset int64
}

func (p place) plus(n int64) place { return place{p.Volume, p.offset + n} }

func (p place) wrap(err error) error { return fmt.Errorf("%s at offset %d: %w", p.Path, p.offset, err) }

func placeOf(s rindex.Site[Volume]) place { return place{s.Volume, s.Offset} }
