package direct

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// lockspace is a Lockspace, opened.
type lockspace struct {
	disk
	Name       string
	hostID     uint64
	sectorSize int // 0 until measure
}

// openLockspace opens what -s names.
func (c *call) openLockspace(mode blockio.Mode) (*lockspace, error) {
	if c.values["-s"] == "" {
		return nil, codedf(codeNoDevice, "give -s name:host_id:path:offset")
	}
	s, err := ParseLockspace(c.values["-s"])
	if err != nil {
		return nil, err
	}
	d := c.open(s.Place, mode)
	if d.err != nil {
		return nil, coded{codeNoDevice, d.err}
	}
	return &lockspace{disk: d, Name: s.Name, hostID: uint64(s.HostID)}, nil
}

// openSlot is openLockspace for an action on one host's slot.
func (c *call) openSlot(mode blockio.Mode) (*lockspace, error) {
	ls, err := c.openLockspace(mode)
	if err != nil {
		return nil, err
	}
	g, err := c.geometry()
	if err != nil {
		return nil, err
	}
	if ls.hostID == 0 {
		return nil, fmt.Errorf("%w: host ID 0; slots begin at 1", errs.ErrInvalid)
	}
	if ls.sectorSize = g.SectorSize; ls.sectorSize == 0 {
		err = ls.measure()
	}
	return ls, err
}

var errNoLockspace = errors.New("there is no lockspace")

// measure takes the sector size from the first record.
func (ls *lockspace) measure() error {
	first, err := leaderAt(ls.file, ls.Offset)
	if err != nil {
		return err
	}
	if !isLeader(first.Magic) || !isSectorSize(first.SectorSize) {
		return fmt.Errorf("%w at offset %d of %s", errNoLockspace, ls.Offset, ls.Path)
	}
	ls.sectorSize = int(first.SectorSize)
	return nil
}

func (ls *lockspace) slotOffset(host uint64) int64 {
	return ls.Offset + int64(host-1)*int64(ls.sectorSize)
}

// slot returns a host's slot as read, even if it is unusable.
func (ls *lockspace) slot(host uint64) (ondisk.Slot, error) {
	sector, err := readRecord(ls.file, ls.slotOffset(host))
	if err != nil {
		return ondisk.Slot{}, err
	}
	s := ondisk.DecodeSlot(sector)
	if err := s.CheckSlot(ls.Name); err != nil {
		return s, fmt.Errorf("the slot of host %d is %w", host, err)
	}
	if int(s.SectorSize) != ls.sectorSize {
		// It would be another host's slot.
		return s, codedf(ondisk.CodeGeometry, "the lockspace has %d-byte sectors, not %d", s.SectorSize, ls.sectorSize)
	}
	return s, nil
}

// isMounts reports whether a leasefs mount has the slot, as opposed to a sanlock
// daemon or acquire_id, which publish no W.
func isMounts(s ondisk.Slot) bool { return s.Held() && (s.FenceTimeout != 0 || s.Garbled) }

func inUse(id uint64, s ondisk.Slot) string {
	return fmt.Sprintf("host ID %d is in use by %q (generation %d)", id, s.Name, s.Owner.Generation)
}

// findLockspace returns the lockspace that -s names or, without -s, the one of
// that name at the start of one of the disks. It is nil if there is none.
func (c *call) findLockspace(name string, disks ...disk) (*lockspace, error) {
	if c.values["-s"] != "" {
		ls, err := c.openLockspace(blockio.ReadOnly)
		if err != nil {
			return nil, err
		}
		if ls.Name != name {
			return nil, fmt.Errorf("%w: -s names lockspace %q, not %q", errs.ErrInvalid, ls.Name, name)
		}
		return ls, ls.measure()
	}
	for _, d := range disks {
		if d.Offset = 0; d.err != nil {
			continue
		}
		first, err := leaderAt(d.file, 0)
		if err != nil && !errors.Is(err, blockio.ErrPastEnd) && len(disks) == 1 {
			return nil, err
		}
		if first.Magic == ondisk.DeltaMagic && first.Lockspace == name && isSectorSize(first.SectorSize) {
			return &lockspace{disk: d, Name: name, sectorSize: int(first.SectorSize)}, nil
		}
	}
	return nil, nil
}

// maxHostID is the most slots that any geometry has.
const maxHostID = 2000

// checkGone passes if one read of the owner's slot shows that it has left, or
// has a successor. The lockspace may be nil, which proves nothing.
func (ls *lockspace) checkGone(owner ondisk.Owner) error {
	if owner.Host == 0 || owner.Host > maxHostID {
		return nil // there can be no such host
	}
	if ls == nil {
		return codedf(codeOwnerUnchecked, "its lockspace is not at the start of this storage, so there is no telling whether it is alive")
	}
	s, err := ls.slot(owner.Host)
	switch generation := s.Owner.Generation; {
	case err != nil:
	case s.Held() && generation <= owner.Generation:
		err = codedf(codeOwnerLives, "its slot is in use by %q (generation %d)", s.Name, generation)
	case generation != 0 && generation < owner.Generation: // no host writes 0, and acquire needs no acquire_id
		err = codedf(codeOwnerLives, "its slot has an earlier generation (%d), which a late write may have put there", generation)
	}
	return err
}

func describeOwner(o ondisk.Owner) string {
	return fmt.Sprintf("host %d (generation %d)", o.Host, o.Generation)
}
