package repair

import (
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// area is a resource's area as read, whatever state it is in.
type area struct {
	place
	geometry ondisk.Geometry
	head     []byte
	leader   ondisk.Leader
	// flaw is why the leader is not a sound one of any resource, present or cleared.
	flaw  error
	short bool // the storage ends within it
	hosts int  // whose dblocks were read
	ondisk.Blocks
	bad []uint64 // the hosts whose dblock is damaged
}

// readLeader reads an area's first sector.
func (s *space) readLeader(at place) (*area, error) {
	a := &area{place: at, geometry: s.geometry}
	a.geometry.SectorSize = max(a.geometry.SectorSize, at.Device.SectorSize())
	if err := a.fetch(s, 1); err != nil {
		return nil, err
	}
	a.leader = ondisk.DecodeLeader(a.head)
	l := a.leader
	if l.Magic == ondisk.ClearedMagic {
		l.Magic = ondisk.ResourceMagic
	}
	if a.flaw = l.CheckResource(l.Lockspace, l.Name); a.flaw != nil {
		return a, nil
	}
	if g, _ := l.Geometry(); g.SectorSize >= at.Device.SectorSize() {
		a.geometry = g
	} else {
		a.flaw = fmt.Errorf("%w: it has %d-byte sectors on storage with %d", errs.ErrUnsupported, g.SectorSize, at.Device.SectorSize())
	}
	return a, nil
}

func (a *area) fetch(s *space, sectors int) (err error) {
	a.head, err = s.read(a.place, a.geometry.Sectors(sectors))
	if errors.Is(err, blockio.ErrPastEnd) {
		a.short, err = true, nil
	}
	return err
}

// readBlocks follows readLeader, so that every dblock is at least as new as the leader.
func (s *space) readBlocks(a *area) error {
	hosts := min(s.numHosts, a.geometry.MaxHosts())
	if a.flaw == nil {
		hosts = int(a.leader.NumHosts)
	} else if a.unsupported() {
		return nil
	}
	leader := a.head
	if err := a.fetch(s, ondisk.HeadSectors(hosts)); err != nil {
		return err
	}
	copy(a.sector(0), leader)
	a.hosts = hosts
	for b, intact := range a.geometry.Written(a.head, 1, uint64(hosts)) {
		s.saw(ondisk.Owner{Host: b.Host, Generation: b.Tag.Generation}) // which has its own checksum
		if !intact || a.flaw == nil && b.Lver > a.leader.Lver && b.Value.Owner.Host > uint64(hosts) {
			a.bad = append(a.bad, b.Host)
			continue
		}
		a.Blocks = append(a.Blocks, b)
	}
	for _, owner := range a.holders() {
		s.saw(owner)
	}
	return nil
}

func (s *space) readArea(at place) (*area, error) {
	a, err := s.readLeader(at)
	if err != nil {
		return nil, err
	}
	return a, s.readBlocks(a)
}

func (s *space) saw(o ondisk.Owner) { s.generations[o.Host] = max(s.generations[o.Host], o.Generation) }

func (a *area) sector(n int) []byte  { return a.geometry.Sector(a.head, n) }
func (a *area) sectorAt(n int) place { return a.plus(a.geometry.Sectors(n)) }
func (a *area) unsupported() bool    { return errors.Is(a.flaw, errs.ErrUnsupported) }
func (a *area) cleared() bool        { return a.flaw == nil && a.leader.Magic == ondisk.ClearedMagic }

// lver is the highest in any sound record.
func (a *area) lver() uint64 {
	if a.flaw != nil {
		return a.HighestLver()
	}
	return max(a.leader.Lver, a.HighestLver())
}

// owners lists who may hold it exclusively, or may yet be told so, alive or not.
// A leasefs host has a lease only while its own dblock says so.
func (a *area) owners() (owners []ondisk.Owner) {
	if a.flaw == nil && a.leader.Held() && !a.Block(a.leader.Owner.Host).Released {
		owners = append(owners, a.leader.Owner)
	}
	begun := a.HighestLver()
	for _, b := range a.Blocks {
		o := b.Value.Owner
		own := a.Block(o.Host)
		finished := own.Lver > b.Lver || own.Lver == b.Lver && own.Released
		if o.Host != 0 && !finished && (b.Lver == begun || o.Host == b.Host) && !slices.Contains(owners, o) {
			owners = append(owners, o)
		}
	}
	return owners
}

// holders is the owners and the sharers.
func (a *area) holders() []ondisk.Owner { return append(a.owners(), a.Sharers()...) }

// finished reports whether no host can hold or win the latest lver any more, once
// the owners are gone. An accepted value does not show that: the area may be one of
// several disks, and have missed how the ballot ended. l is the leader as formatted.
func (a *area) finished(l ondisk.Leader) bool {
	l.Lver = a.HighestLver()
	was := func(owner ondisk.Owner, timestamp uint64) bool {
		sector := a.geometry.NewSector()
		l.Owner, l.Timestamp = owner, timestamp
		l.Encode(sector)
		return ondisk.DecodeLeader(sector).Checksum == a.leader.Checksum
	}
	return l.Lver == 0 || slices.ContainsFunc(a.Blocks, func(b ondisk.HostBlock) bool {
		floor := b.Mbal == 0
		// sanlock keeps its lver under RELEASED only if it has won.
		return b.Lver == l.Lver && (floor || bySanlock(b) && b.Released || was(b.Value.Owner, 0) || was(b.Value.Owner, b.Value.Timestamp))
	})
}

func bySanlock(b ondisk.HostBlock) bool { return b.Mbal != 0 && b.Tag.Generation == 0 }

// maySetBack reports whether the leader may be behind grants that only the
// host's dblock recorded. Only a write for another host can land that late, and
// its writer was granted nothing meanwhile.
func maySetBack(l ondisk.Leader, host uint64) bool {
	if l.Writer.Host == 0 {
		return l.WriteTimestamp != 0 // repairLeader put it before a ballot
	}
	return l.Writer.Host != l.Owner.Host && l.Writer.Host != host
}

func (w writer) writeLeader(a *area, l ondisk.Leader) error {
	sector := a.geometry.NewSector()
	l.Encode(sector)
	return w.replace(a.place, a.sector(0), sector)
}
