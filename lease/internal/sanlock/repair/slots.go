package repair

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// slotSize is how much of a slot its checksums cover.
const slotSize = 256

func (s *space) surveySlots() (faults []fault, err error) {
	if s.at == nil {
		return nil, nil
	}
	g := s.geometry
	area, err := s.read(*s.at, g.Sectors(g.MaxHosts()))
	if err != nil {
		return nil, err
	}
	seenAt := s.env.Now()
	if s.sanlock, s.numHosts = !s.ours(), g.MaxHosts(); s.ours() {
		s.numHosts = int(s.settings.Hosts)
	}
	for i := range g.MaxHosts() {
		id, sector := uint64(i+1), g.Sector(area, i)
		err := s.checkSlot(sector)
		if slot := ondisk.DecodeSlot(sector); err == nil {
			if used := slot.Owner.Generation != 0; used && i >= s.numHosts {
				s.numHosts, s.sanlock = g.MaxHosts(), true
			} else if used && slot.FenceTimeout == 0 {
				s.sanlock = true
			}
			continue
		}
		f := s.fault(s.slotOf(id), fmt.Sprint("slot of host ", id), err.Error())
		if f.evidence = string(sector); errors.Is(err, errs.ErrUnsupported) {
			f.Steps = stepsNewer
		} else {
			f.repair = func(w writer) (string, error) { return s.repairSlot(w, id, sector, seenAt) }
		}
		faults = append(faults, f)
	}
	return faults, nil
}

func (s *space) checkSlot(sector []byte) error {
	slot := ondisk.DecodeSlot(sector)
	if err := slot.CheckSlot(s.name); err != nil || !slot.Garbled {
		return err
	}
	if ondisk.SlotIsNewer(sector) {
		return fmt.Errorf("%w: its timeouts are in a record of an unknown version", errs.ErrUnsupported)
	}
	return fmt.Errorf("%w: its timeouts fail their checksum", errs.ErrDamaged)
}

// original returns what a damaged slot was, where a checksum proves it: unused,
// or the same but for one bit.
func (s *space) original(sector []byte) (ondisk.Slot, bool) {
	trial := slices.Clone(sector)
	for bit := range 8 * slotSize {
		trial[bit/8] ^= 1 << (bit % 8)
		if s.checkSlot(trial) == nil {
			return ondisk.DecodeSlot(trial), true
		}
		trial[bit/8] = sector[bit/8]
	}
	unused := s.unusedSlot()
	return unused, ondisk.DecodeSlot(sector).Checksum == unused.Checksum
}

func (s *space) unusedSlot() ondisk.Slot {
	return ondisk.DecodeSlot(ondisk.NewLockspace(s.geometry, s.name, uint16(s.usual.IO/time.Second)))
}

// repairSlot frees a slot. The engine never calls a damaged one dead, since it
// cannot tell how long to wait. But its owner cannot renew without changing it,
// so all that is missing is that owner's T and W.
func (s *space) repairSlot(w writer, id uint64, sector []byte, seenAt time.Duration) (string, error) {
	slot, known := s.original(sector)
	timeouts := slots.TimeoutsOf(slot, s.usual)
	if !known {
		if s.LongestIOTimeout == 0 {
			return "", refusal("its owner's timeouts are lost; repair with --longest-io-timeout T, the largest I/O timeout of any host (255 if in doubt)")
		}
		timeouts = s.usual.AtLeast(delta.Timeouts{IO: s.LongestIOTimeout}).Cautious()
		// Above every generation with a lease, so that none is taken for the next user's.
		generation := s.generations[id]
		if damaged := ondisk.DecodeSlot(sector); damaged.CheckSlot(s.name) == nil {
			generation = max(generation, damaged.Owner.Generation)
		}
		slot.Owner, slot.Name, slot.FenceTimeout = ondisk.Owner{Host: id, Generation: generation + 1}, hostName, uint16(delta.DefaultFence/time.Second)
	}
	if !known || slot.Held() {
		if err := s.awaitStill(id, sector, seenAt, timeouts); err != nil {
			return "", err
		}
	}
	slot.Timestamp = 0
	repaired := s.geometry.NewSector()
	slot.Encode(repaired)
	// As with a claim: a host that joins after another repair finds this write within its 2T.
	w.window = func() (time.Duration, error) { return slots.TimeoutsOf(slot, s.usual).IO, nil }
	return fmt.Sprintf("wrote it free, at generation %d", slot.Owner.Generation), w.replace(s.slotOf(id), sector, repaired)
}

// awaitStill returns once a slot has had the same bytes for so long that its owner is dead.
func (s *space) awaitStill(id uint64, sector []byte, since time.Duration, t delta.Timeouts) error {
	if left := since + t.Dead() - s.env.Now(); left > 0 {
		s.tell("watching the damaged slot of host %d for %v, until its owner must have stopped", id, left.Round(time.Second))
	}
	return s.hosts.AwaitStill(s.ctx, t, since, func() error { return s.checkUnchanged(s.slotOf(id), sector) })
}
