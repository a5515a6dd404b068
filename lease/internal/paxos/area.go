// Package paxos takes and gives up resource leases with Disk Paxos.
//
// Each grant is one instance of consensus, numbered by the leader version
// (lver). Hosts write only their own block and read everyone's; the leader
// record is a cached result that anyone may write. Safety rests on two rules:
//
//   - A host starts lver N+1 only when the owner of N has finished with it.
//   - A host keeps what it accepted for N until it moves on to a later lver.
//
// A host must run one operation on an area at a time, and must not begin one
// until its previous Claim there is released. docs/protocol.md has the steps.
package paxos

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Disk is where one copy of a resource is.
type Disk struct {
	Device blockio.Device
	Offset int64
}

// Area is a resource on a majority of its disks, one being the usual case.
type Area struct {
	Disks           []Disk
	Lockspace, Name string
	Timeout         time.Duration
	// Geometry and NumHosts size a read. They start as guesses, which the
	// leader corrects.
	Geometry ondisk.Geometry
	NumHosts int
	// Exists, if set, must pass between the read that allows a ballot and the
	// ballot. A leader can outlive its resource; but if the resource exists then,
	// deleting or replacing it later aborts the ballot.
	Exists func() error
	// Scratch, if set, saves allocating for each read.
	Scratch *Scratch
}

// Scratch is memory for reads, which areas can share.
type Scratch struct {
	pool sync.Pool
}

func (s *Scratch) get() *[]byte {
	if s != nil {
		if buf, ok := s.pool.Get().(*[]byte); ok {
			return buf
		}
	}
	return new([]byte)
}

func (s *Scratch) put(buf *[]byte) {
	if s != nil {
		s.pool.Put(buf)
	}
}

// everyHost asks a read for all blocks, where otherwise it gets one host's.
const everyHost = ^uint64(0)

// rereads is how often bad bytes are read before they count: some storage
// tears a read that meets a write.
const rereads = 4

// onMajority runs op on each disk, and fails unless it succeeds on most.
func (a *Area) onMajority(op func(Disk) error) error {
	var failures []error
	for _, d := range a.Disks {
		if err := op(d); err != nil {
			failures = append(failures, err)
		}
	}
	if 2*len(failures) >= len(a.Disks) {
		return errors.Join(failures...)
	}
	return nil
}

// read returns the leader and the block of one host, of everyHost, or of none (0).
func (a *Area) read(host uint64) (view, error) {
	return a.writeThenRead(func(Disk) error { return nil }, host)
}

// writeThenRead counts a disk only if it was both written and then read.
func (a *Area) writeThenRead(write func(Disk) error, host uint64) (view, error) {
	var copies []view
	err := a.onMajority(func(d Disk) error {
		if err := write(d); err != nil {
			return err
		}
		v, err := a.readCopy(d, host)
		if err == nil {
			copies = append(copies, v)
		}
		return err
	})
	if err != nil {
		return view{}, err
	}
	return merge(copies), nil
}

// readCopy reads one disk. After damage, the view has whatever leader was read.
func (a *Area) readCopy(d Disk, host uint64) (v view, err error) {
	scratch := a.Scratch.get()
	defer a.Scratch.put(scratch)
	for range rereads {
		sectors := 1
		if host != 0 {
			sectors = ondisk.HeadSectors(int(min(host, uint64(a.NumHosts))))
		}
		size := int(a.Geometry.Sectors(sectors))
		*scratch = slices.Grow((*scratch)[:0], size)
		buf := (*scratch)[:size]
		if err := d.Device.Read(buf, d.Offset, a.Timeout); err != nil {
			if errors.Is(err, blockio.ErrPastEnd) {
				err = fmt.Errorf("%w: %w", errs.ErrDamaged, err)
			}
			return view{}, err
		}
		if v, err = a.decode(d, buf, host); err == nil {
			break
		}
	}
	return v, err
}

func (a *Area) decode(d Disk, buf []byte, host uint64) (view, error) {
	v := view{leader: ondisk.DecodeLeader(buf), unanimous: true}
	if err := v.leader.CheckResource(a.Lockspace, a.Name); err != nil {
		return v, err
	}
	g, _ := v.leader.Geometry()
	if g.SectorSize < d.Device.SectorSize() {
		return v, fmt.Errorf("%w: it has %d-byte sectors on storage with %d", errs.ErrUnsupported, g.SectorSize, d.Device.SectorSize())
	}
	enough := g == a.Geometry && min(host, v.leader.NumHosts) <= uint64(a.NumHosts)
	a.Geometry, a.NumHosts = g, int(v.leader.NumHosts)
	if !enough {
		return v, errors.New("the resource keeps changing its shape")
	}
	for id := uint64(1); id <= min(host, v.leader.NumHosts); id++ {
		sector := g.Sector(buf, ondisk.BlockSector(id))
		if host != everyHost && id != host || ondisk.Blank(sector[:ondisk.MinSector]) {
			continue
		}
		b, intact := ondisk.DecodeBlock(sector)
		if !intact {
			// Never skipped: it could hide a higher ballot, the decision or a sharer.
			return v, fmt.Errorf("%w: the dblock of host %d fails its checksum", errs.ErrDamaged, id)
		}
		v.blocks = append(v.blocks, hostBlock{id, b})
	}
	return v, nil
}

// blockWriter returns a write of one host's block.
func (a *Area) blockWriter(host uint64, b ondisk.Block) func(Disk) error {
	sector, at := a.Geometry.NewSector(), a.Geometry.Sectors(ondisk.BlockSector(host))
	b.Encode(sector)
	return func(d Disk) error { return d.Device.Write(sector, d.Offset+at, a.Timeout) }
}

func (a *Area) writeLeader(l ondisk.Leader) error {
	sector := a.Geometry.NewSector()
	l.Encode(sector)
	return a.onMajority(func(d Disk) error { return d.Device.Write(sector, d.Offset, a.Timeout) })
}

// settled fails while a write of ours may still land: until then the disk does
// not show our own state.
func (a *Area) settled() error {
	return a.onMajority(func(d Disk) error {
		if d.Device.Pending(d.Offset, a.Geometry.Align) {
			return blockio.ErrPending
		}
		return nil
	})
}
