package lease

import (
	"encoding/binary"
	"fmt"
	"slices"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// This is the part of the referee that looks at the disks. It finds the states from which
// two holders are one unlucky step away, without waiting for that step.

// diskInService is one that a host could count.
type diskInService struct {
	*sim.Disk
	id uint64
}

func (s *nativeStorm) disksInService() (disks []diskInService) {
	for _, i := range s.places {
		if label, err := nlayout.DecodeLabel(s.disks[i].Sector(0)); err == nil && label.Stage == nlayout.InService {
			disks = append(disks, diskInService{s.disks[i], label.ID})
		}
	}
	return disks
}

func (d diskInService) reads(r nlayout.Sectored, offset int64) bool {
	sector := d.Stored(offset)
	return sector == nil || nlayout.Decode(r, nlayout.Address{Disk: d.id, Offset: offset}, sector) == nil
}

func areaOf(r Resource) nlayout.Area { return nlayout.Area(r.place().Offset) }

// checkSettled sees that every majority shows a new holder the same record, whichever writes land.
func (s *nativeStorm) checkSettled(j *job) {
	area, disks := areaOf(j.lease.Resource()), s.disksInService()
	var highest nlayout.RecordVersion
	var ownBallot uint64
	var tops []nlayout.RecordVersion // of the disks that have no damage there
	for _, d := range disks {
		top, sound := nlayout.RecordVersion{}, true
		for slot := range s.Slots() {
			var b nlayout.Block
			sound = d.reads(&b, s.BlockAt(area, slot)) && sound
			if top = later(top, b.Record.Version); slot == j.own().Slot {
				ownBallot = max(ownBallot, b.Ballot)
			}
		}
		if highest = later(highest, top); sound {
			tops = append(tops, top)
		}
	}
	for _, w := range s.held {
		if b, at := new(nlayout.Block), w.io.Offset; at >= s.BlockAt(area, 0) && at < s.BlockAt(area+1, 0) && decodeSector(b, at, w.io.Bytes) &&
			slices.ContainsFunc(disks, func(d diskInService) bool { return d.id == diskIDOf(w.io.Bytes) }) {
			highest = later(highest, b.Record.Version)
		}
	}
	if j.seated && highest.Ballot >= ownBallot {
		return // a pin may be committed beside a seat, once that has been admitted
	}
	if lacking := slices.DeleteFunc(tops, func(v nlayout.RecordVersion) bool { return v == highest }); quorum.IsMajority(len(lacking), s.diskCount) {
		s.violate("records", fmt.Sprintf("%s holds %s with one of the records %v, and %v may yet show", j.daemon.label, j.name, lacking, highest))
	}
}

func later(a, b nlayout.RecordVersion) nlayout.RecordVersion {
	if a.Compare(b) < 0 {
		return b
	}
	return a
}

// checkOnMajority sees that no majority could miss a job's claim, or the renewal that its time counts from.
func (s *nativeStorm) checkOnMajority(j *job) {
	if !j.active() || j.lease.Context().Err() != nil || s.scenario.restores() {
		return
	}
	own, renewed := j.own(), j.daemon.host.Now()-j.grants.Term.Health().Age
	blockAt, beatAt := s.BlockAt(areaOf(j.lease.Resource()), own.Slot), s.HeartbeatAt(own.Slot)
	noClaim, noRenewal := 0, 0
	for _, d := range s.disksInService() {
		if b := new(nlayout.Block); d.reads(b, blockAt) && (b.Generation != own.Generation || !j.showsIn(b)) {
			noClaim++
		}
		if h := new(nlayout.Heartbeat); d.reads(h, beatAt) && (h.Generation != own.Generation || h.Clock+time.Millisecond < renewed) {
			noRenewal++
		}
	}
	if quorum.IsMajority(max(noClaim, noRenewal), s.diskCount) {
		s.violate("majority", fmt.Sprintf("%s holds %s, but %d disks lack its claim and %d its renewal", j.daemon.label, j.name, noClaim, noRenewal))
	}
}

// showsIn is also so for the claim that has admitted a seat, until the write that ends it lands.
func (j *job) showsIn(b *nlayout.Block) bool {
	return b.Mode == nlayout.Exclusive || b.Mode == nlayout.Shared && j.shared && !j.seated || b.Seats > 0 && j.seated
}

func (s *nativeStorm) checkAllOnMajority() {
	for _, j := range s.jobs {
		if !j.daemon.crashed {
			s.checkOnMajority(j)
		}
	}
}

// landed sees that a heartbeat or a block has one writer, and never goes back.
func (s *nativeStorm) landed(from *sim.Device, off int64, old, new []byte) {
	l := s.linkOf(from)
	if s.trace != nil {
		s.say(from.Name).Printf("  %s", s.describe(l, off, new))
	}
	if l == nil || s.epoch > 0 { // a copier's, or a restore's business
		return
	} else if off >= s.DoorAt(0) && off < s.DoorAt(s.Slots()) {
		s.checkOpening(l, off, new)
	}
	slot, stamp, ok := s.stampOf(off, new)
	if !ok {
		return
	}
	if _, before, _ := s.stampOf(off, old); slices.Equal(old[:stampAt], new[:stampAt]) && stamp.Compare(before) < 0 {
		s.violate("slots", fmt.Sprintf("%s takes offset %d back from %v to %v", from.Name, off, before, stamp))
	}
	owner := nlayout.Owner{Slot: slot, Generation: stamp.Generation}
	if first := s.owners[owner]; first != nil && first != l.host {
		s.violate("slots", fmt.Sprintf("%s is the second to own %+v", from.Name, owner))
	}
	s.owners[owner] = l.host
}

// checkOpening sees that a slot changes hands only when no write of an earlier owner can still land.
func (s *nativeStorm) checkOpening(l *link, off int64, sector []byte) {
	var door nlayout.Door
	if !decodeSector(&door, off, sector) || !door.Open {
		return
	}
	for _, w := range s.held {
		slot, stamp, ok := s.stampOf(w.io.Offset, w.io.Bytes)
		if ok && s.DoorAt(slot) == off && stamp.Generation < door.Generation && diskIDOf(w.io.Bytes) == diskIDOf(sector) {
			s.violate("slots", fmt.Sprintf("%s opens slot %d while a write of %s to offset %d may land", l.label, slot, w.by.label, w.io.Offset))
		}
	}
}

// stampAt is where a sector's header ends, with its kind and its disk's ID.
const stampAt = 14

func diskIDOf(sector []byte) uint64 { return binary.LittleEndian.Uint64(sector[stampAt-8:]) }

// decodeSector goes by whichever disk the sector was written for.
func decodeSector(r nlayout.Sectored, off int64, sector []byte) bool {
	return nlayout.IsNative(sector) && nlayout.Decode(r, nlayout.Address{Disk: diskIDOf(sector), Offset: off}, sector) == nil
}

func (s *nativeStorm) stampOf(off int64, sector []byte) (slot int, stamp nlayout.Stamp, ok bool) {
	stamp = nlayout.Stamp{Generation: binary.LittleEndian.Uint64(sector[stampAt:]), Count: binary.LittleEndian.Uint64(sector[stampAt+8:])}
	switch size := int64(s.SectorSize); {
	case off >= s.HeartbeatAt(0) && off < s.KnockAt(0):
		return int((off - s.HeartbeatAt(0)) / size), stamp, true
	case off >= s.BlockAt(0, 0) && off < s.BlockAt(s.Areas(), 0):
		return int((off-s.BlockAt(0, 0))/size) % s.Slots(), stamp, true
	}
	return 0, stamp, false
}

func (s *nativeStorm) describe(l *link, off int64, sector []byte) string {
	disk, index := "new disk", int(off)/s.SectorSize-1
	if l != nil {
		disk = diskPath(l.disk)
	}
	switch h, k, d, b := new(nlayout.Heartbeat), new(nlayout.Knock), new(nlayout.Door), new(nlayout.Block); {
	case off < s.KnockAt(0) && decodeSector(h, off, sector):
		return fmt.Sprintf("%s heartbeat %d: %v state %d settings %v dead %v", disk, index, h.Stamp, h.State, h.Settings, h.Dead)
	case off < s.DoorAt(0) && decodeSector(k, off, sector):
		return fmt.Sprintf("%s knock %d: %v", disk, index%s.Slots(), *k)
	case off < s.BlockAt(0, 0) && decodeSector(d, off, sector):
		return fmt.Sprintf("%s door %d: %v", disk, index%s.Slots(), *d)
	case off >= s.BlockAt(0, 0) && decodeSector(b, off, sector):
		index = int(off-s.BlockAt(0, 0)) / s.SectorSize
		return fmt.Sprintf("%s area %d block %d: %v mode %d ballot %d mark %d ticket %d record %v", disk, index/s.Slots(), index%s.Slots(), b.Stamp, b.Mode, b.Ballot, b.Mark, b.Ticket, b.Record)
	}
	return fmt.Sprintf("%s offset %d", disk, off)
}
