package paxos

import (
	"bytes"
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// checkValueBlock goes by the geometry of the leader last read.
func (a *Area) checkValueBlock() error {
	switch g := a.Geometry; {
	case len(a.Disks) > 1:
		return fmt.Errorf("%w: it is on several disks, whose copies could differ", errs.ErrNoValue)
	case g.Sectors(ondisk.LVBSector+1) > g.Align:
		return fmt.Errorf("%w: with geometry %v it would lie outside the area", errs.ErrNoValue, g)
	}
	return nil
}

// Value returns the value block, less trailing NULs.
func (a *Area) Value() ([]byte, error) {
	if _, err := a.read(noHost); err != nil {
		return nil, err
	}
	if err := a.checkValueBlock(); err != nil {
		return nil, err
	}
	sector := a.Geometry.NewSector()
	if err := a.replica(a.Disks[0]).readAt(sector, ondisk.LVBSector); err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return nil, err
	}
	return bytes.TrimRight(sector, "\x00"), nil
}

// SetValue replaces the value block of a lease that is held exclusively.
func (c *Claim) SetValue(value []byte) error {
	a := c.area
	if err := a.checkValueBlock(); err != nil {
		return err
	}
	sector := a.Geometry.NewSector()
	if copy(sector, value) < len(value) {
		return fmt.Errorf("%w: the value is %d bytes; the limit is one sector, %d", errs.ErrTooLong, len(value), len(sector))
	}
	if _, _, err := c.rereadHeld(); err != nil {
		return err
	}
	return a.write(step{sector: sector, at: ondisk.LVBSector})
}
