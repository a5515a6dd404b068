package diskset

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// markRounds is one to mark the disks, and one to say that all are.
const markRounds = 2

// NewMarks returns the marks for disks that are being formatted together.
func NewMarks(e env.Env, disks int) []ondisk.Member {
	var id [16]byte
	binary.LittleEndian.PutUint64(id[:], e.Random())
	binary.LittleEndian.PutUint64(id[8:], e.Random())
	marks := make([]ondisk.Member, disks)
	for i := range marks {
		marks[i] = ondisk.Member{Set: id, Disk: e.Random(), Disks: disks, Complete: true}
	}
	return marks
}

// Mark reads the mark of an area of that geometry. It is zero if there is none.
func (d Disk) Mark(g ondisk.Geometry, timeout time.Duration) (ondisk.Member, error) {
	sector := g.NewSector()
	switch err := d.Device.Read(sector, d.Offset+g.MemberOffset(), timeout); {
	case errors.Is(err, blockio.ErrPastEnd):
		return ondisk.Member{}, nil
	case err != nil:
		return ondisk.Member{}, err
	}
	return ondisk.DecodeMember(sector)
}

// CheckWhole returns a *Refusal if the disk, given alone, is one of several. Any
// other error leaves that open.
func (d Disk) CheckWhole(timeout time.Duration) error {
	l, err := d.leader(timeout)
	if err != nil {
		return err
	}
	g, err := l.Geometry()
	if err != nil || !l.Intact() || g.SectorSize < d.Device.SectorSize() {
		return fmt.Errorf("%w: the leader in %s does not give the area's size", errs.ErrDamaged, d.Label)
	}
	switch mark, err := d.Mark(g, timeout); {
	case errors.Is(err, errs.ErrDamaged):
		return &Refusal{fmt.Sprintf("%s has a damaged mark as one of several disks; give them all with -r", d.Label)}
	case mark.Disks != 0:
		return d.partOf(mark, 1)
	default:
		return err
	}
}

func (d Disk) partOf(mark ondisk.Member, given int) error {
	return &Refusal{fmt.Sprintf("%s is one of the resource's %d disks, and this host has %d; give exactly those %[2]d with -r, or %[4]s",
		d.Label, mark.Disks, given, reformat)}
}

// mark writes the marks that are due, and reports whether it wrote any.
func (s *Set) mark(v verdict, needed int) bool {
	if v.problem() != nil {
		return false
	}
	all := !slices.ContainsFunc(v.copies, func(c reading) bool { return c.err != nil || !c.marked() })
	due := make([]ondisk.Member, len(s.disks))
	for i, c := range v.copies {
		switch {
		case v.out[i] != nil:
		case !c.marked():
			// Not its place in the list, which another host may have in another order.
			due[i] = ondisk.Member{Disk: s.env.Random(), Disks: len(s.disks)}
		case all && !c.mark.Complete:
			due[i] = c.mark
			due[i].Complete = true
		}
	}
	if !slices.ContainsFunc(due, func(m ondisk.Member) bool { return m.Disks != 0 }) {
		return false
	}
	s.onEach(needed, s.grace(), func(i int) reading {
		if due[i].Disks == 0 {
			return reading{err: v.out[i]}
		}
		d, g := s.disks[i], v.copies[i].geometry
		sector := g.NewSector()
		due[i].Encode(sector)
		return reading{err: d.Device.Write(sector, d.Offset+g.MemberOffset(), s.timeout)}
	})
	return true
}
