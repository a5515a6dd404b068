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
	flaw   error
	short  bool           // the storage ends within it
	blocks []ondisk.Block // by host ID less 1; zero where damaged
	bad    []uint64       // the hosts whose dblock is damaged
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
	a.blocks = make([]ondisk.Block, hosts)
	for host := uint64(1); host <= uint64(hosts); host++ {
		sector := a.sector(ondisk.BlockSector(host))
		if ondisk.Blank(sector[:ondisk.MinSector]) {
			continue
		}
		b, intact := ondisk.DecodeBlock(sector)
		s.saw(ondisk.Owner{Host: host, Generation: b.Tag.Generation}) // which has its own checksum
		if !intact || a.flaw == nil && b.Lver > a.leader.Lver && b.Value.Owner.Host > uint64(hosts) {
			a.bad = append(a.bad, host)
			continue
		}
		a.blocks[host-1] = b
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

func (a *area) block(host uint64) ondisk.Block {
	if host < 1 || host > uint64(len(a.blocks)) {
		return ondisk.Block{}
	}
	return a.blocks[host-1]
}

// begun is the latest lver in any sound dblock.
func (a *area) begun() (lver uint64) {
	for _, b := range a.blocks {
		lver = max(lver, b.Lver)
	}
	return lver
}

// lver is the highest in any sound record.
func (a *area) lver() uint64 {
	if a.flaw != nil {
		return a.begun()
	}
	return max(a.leader.Lver, a.begun())
}

// owners lists who may hold it exclusively, or may yet be told so, alive or not.
// A leasefs host has a lease only while its own dblock says so.
func (a *area) owners() (owners []ondisk.Owner) {
	if a.flaw == nil && a.leader.Held() && !a.block(a.leader.Owner.Host).Released {
		owners = append(owners, a.leader.Owner)
	}
	begun := a.begun()
	for i, b := range a.blocks {
		o := b.Value.Owner
		own := a.block(o.Host)
		finished := own.Lver > b.Lver || own.Lver == b.Lver && own.Released
		if o.Host != 0 && !finished && (b.Lver == begun || o.Host == uint64(i+1)) && !slices.Contains(owners, o) {
			owners = append(owners, o)
		}
	}
	return owners
}

// holders is the owners and the sharers.
func (a *area) holders() []ondisk.Owner {
	holders := a.owners()
	for i, b := range a.blocks {
		if b.Shared && b.SharedGeneration != 0 {
			holders = append(holders, ondisk.Owner{Host: uint64(i + 1), Generation: b.SharedGeneration})
		}
	}
	return holders
}

// finished reports whether no host can hold or win the latest lver any more, once
// the owners are gone. An accepted value does not show that: the area may be one of
// several disks, and have missed how the ballot ended. l is the leader as formatted.
func (a *area) finished(l ondisk.Leader) bool {
	l.Lver = a.begun()
	was := func(owner ondisk.Owner, timestamp uint64) bool {
		sector := a.geometry.NewSector()
		l.Owner, l.Timestamp = owner, timestamp
		l.Encode(sector)
		return ondisk.DecodeLeader(sector).Checksum == a.leader.Checksum
	}
	return l.Lver == 0 || slices.ContainsFunc(a.blocks, func(b ondisk.Block) bool {
		floor := b.Mbal == 0
		// sanlock keeps its lver under RELEASED only if it has won.
		return b.Lver == l.Lver && (floor || bySanlock(b) && b.Released || was(b.Value.Owner, 0) || was(b.Value.Owner, b.Value.Timestamp))
	})
}

func bySanlock(b ondisk.Block) bool { return b.Mbal != 0 && b.Tag.Generation == 0 }

// stray reports whether a misnamed leader is a late commit for the area's earlier
// resource, which ballots pass over.
func (a *area) stray() bool {
	return a.flaw == nil && !a.cleared() && a.leader.Writer.Host != 0 && a.begun() >= 2 && a.leader.Lver <= a.begun()-2
}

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
