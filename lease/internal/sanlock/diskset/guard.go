package diskset

import (
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// guard is the device of one disk of a set. Any failure suspends the disk: what
// comes back may be another.
type guard struct {
	blockio.Device
	set   *Set
	index int
}

func (g *guard) Read(p []byte, off int64, timeout time.Duration) error {
	err := g.Device.Read(p, off, timeout)
	switch {
	case errors.Is(err, blockio.ErrPastEnd): // the reader guessed the area's size
		return err
	case err != nil:
	case off == g.set.disks[g.index].Offset:
		err = g.verify(ondisk.DecodeLeader(p))
	default:
		err = g.set.admit(g.index, g.set.knowledge().marks[g.index])
	}
	if err != nil {
		g.set.suspend(g.index)
	}
	if g.set.tallyStranger(g.index, err) {
		return superseded{err}
	}
	return err
}

// superseded is a stranger's error once most of the disks are strangers. Other hosts
// can take the resource there, so a holder must see what it would on a single disk.
type superseded struct{ error }

func (s superseded) Unwrap() []error { return []error{s.error, &ondisk.Flaw{Replaced: true}} }

// verify follows each read of the leader, since formatting a disk gives no failure.
func (g *guard) verify(l ondisk.Leader) error {
	s, d := g.set, g.set.disks[g.index]
	geometry, flaw := s.checkLeader(d, l)
	if flaw != nil {
		s.suspend(g.index)
		return nil // the reader refuses such a leader itself, and shows it
	}
	mark, err := s.markOf(d, geometry)
	if err != nil {
		return err
	}
	return s.admit(g.index, mark)
}

// Write reads nothing first: its caller has checked that it may write now.
func (g *guard) Write(p []byte, off int64, timeout time.Duration) error {
	if !g.set.knowledge().admitted[g.index] {
		return fmt.Errorf("%s must be read again before it is written", g.set.disks[g.index].Label)
	}
	err := g.Device.Write(p, off, timeout)
	if err != nil {
		g.set.suspend(g.index)
	}
	return err
}
