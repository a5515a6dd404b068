package store

import (
	"slices"

	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// Entrance is a slot's knock and door on one disk. Either is zero if it is damaged.
type Entrance struct {
	Knock layout.Knock
	Door  layout.Door
}

// OpenFor returns the generation that can be won there, or 0. The knock shows that the
// write which opened the door has returned, and so cannot land again.
func (e Entrance) OpenFor() uint64 {
	if !e.Door.Open || e.Knock.Generation != e.Door.Generation {
		return 0
	}
	return e.Door.Generation
}

// Entrances are one disk's, by slot.
type Entrances struct {
	Disk  *Disk
	Slots []Entrance
	Flaws []error
}

// ReadEntrances is one disk's part in Doors.
func (d *Disk) ReadEntrances() (Entrances, error) {
	s := d.set
	start, e := s.KnockAt(0), Entrances{Disk: d, Slots: make([]Entrance, s.Slots())}
	sectors := make([]byte, s.Sectors(2*s.Slots()))
	if err := d.Read(sectors, start, s.Timeout); err != nil {
		return e, err
	}
	for slot := range e.Slots {
		var found Entrance
		knockAt, doorAt := s.KnockAt(slot), s.DoorAt(slot)
		if err := layout.Decode(&found.Knock, layout.Address{Disk: d.ID, Offset: knockAt}, sectors[knockAt-start:]); err != nil {
			found.Knock, e.Flaws = layout.Knock{}, append(e.Flaws, err)
		}
		if err := layout.Decode(&found.Door, layout.Address{Disk: d.ID, Offset: doorAt}, sectors[doorAt-start:]); err != nil {
			found.Door, e.Flaws = layout.Door{}, append(e.Flaws, err)
		}
		e.Slots[slot] = found
	}
	return e, d.ReadHead()
}

// Doors is what a majority showed of the knocks and doors.
type Doors struct {
	Copies []Entrances
	disks  int
}

// Doors also surveys the heartbeats. A slot that was opened while a disk was away is open
// on no other majority, so the disks that were slower are asked too if they could tip one.
func (s *Set) Doors() (Doors, error) {
	copies, err := Step(s, Unordered, (*Disk).ReadEntrances)
	members := s.Config().Members
	doors := Doors{copies, len(members)}
	if err != nil || !doors.undecided(s.Slots()) {
		return doors, err
	}
	rest := slices.DeleteFunc(slices.Clone(members), func(d *Disk) bool {
		return slices.ContainsFunc(copies, func(c Entrances) bool { return c.Disk == d })
	})
	doors.Copies = append(copies, askBriefly(s, rest, (*Disk).ReadEntrances)...)
	return doors, nil
}

func (d Doors) undecided(slots int) bool {
	for slot := range slots {
		if d.OpenFor(slot) == 0 && d.openWith(slot, d.disks-len(d.Copies)) != 0 {
			return true
		}
	}
	return false
}

// OpenFor returns the generation for which a slot is open on a majority, or 0.
func (d Doors) OpenFor(slot int) uint64 { return d.openWith(slot, 0) }

// openWith is OpenFor if so many more disks agreed.
func (d Doors) openWith(slot, more int) uint64 {
	votes := map[uint64]int{}
	for _, c := range d.Copies {
		generation := c.Slots[slot].OpenFor()
		if votes[generation]++; generation != 0 && quorum.IsMajority(votes[generation]+more, d.disks) {
			return generation
		}
	}
	return 0
}

// LastKnock returns that of the slot's highest generation, from a joiner if there is one.
func (d Doors) LastKnock(slot int) (last layout.Knock) {
	for _, c := range d.Copies {
		e := c.Slots[slot]
		if e.Knock.Generation > last.Generation || e.Knock.Generation == last.Generation && e.Knock.Nonce != 0 {
			last = e.Knock
		}
		last.Generation = max(last.Generation, e.Door.Generation)
	}
	return last
}
