package rindex

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Use is what the sound records of an area say, however damaged the rest is.
type Use struct {
	Lver    uint64         // the highest that any record has
	Owners  []ondisk.Owner // hosts that may hold it exclusively, alive or not
	Sharers []ondisk.Owner
}

// Holders lists the owners and the sharers.
func (u Use) Holders() []ondisk.Owner { return slices.Concat(u.Owners, u.Sharers) }

// ReadUse reads the area at an offset of the device.
func ReadUse(s Storage, offset int64) (Use, error) {
	var u Use
	first, err := s.readSectors(offset, 1)
	if errors.Is(err, blockio.ErrPastEnd) {
		return u, nil
	} else if err != nil {
		return u, err
	}
	l, hosts := ondisk.DecodeLeader(first), s.Geometry.MaxHosts()
	sound := l.Intact() && (l.Magic == ondisk.ResourceMagic || l.Magic == ondisk.ClearedMagic)
	if sound {
		// Sectors past num_hosts may be left over from another resource.
		u.Lver, hosts = l.Lver, int(min(l.NumHosts, uint64(hosts)))
		if l.Magic == ondisk.ClearedMagic {
			return u, nil
		}
		if l.Held() {
			u.Owners = append(u.Owners, l.Owner)
		}
	}
	head, err := s.readHead(offset, hosts)
	if err != nil {
		return u, err
	}
	for b, intact := range s.Geometry.Written(head, 1, uint64(hosts)) {
		if !intact {
			continue
		}
		u.Lver = max(u.Lver, b.Lver)
		if b.Shared {
			u.Sharers = append(u.Sharers, ondisk.Owner{Host: b.Host, Generation: b.SharedGeneration})
		} else if !sound && b.Value.Owner.Host == b.Host && !b.Released {
			u.Owners = append(u.Owners, b.Value.Owner)
		}
	}
	return u, nil
}

// readHead reads an area's leader and dblocks.
func (s Storage) readHead(offset int64, hosts int) ([]byte, error) {
	return ReadPadded(s.Device, offset, s.Geometry.Sectors(ondisk.HeadSectors(hosts)), s.Timeout)
}

// RestartHost is whose dblock shows that a repair has raised an area's lver.
const RestartHost = 1

// RestartBlock is that dblock. Ballots pass over a value that has no owner, and
// never write one.
func RestartBlock(lver uint64) ondisk.Block {
	return ondisk.Block{Lver: lver, Value: ondisk.Value{Timestamp: 1}}
}

// IsRestart reports whether a dblock is a RestartBlock.
func IsRestart(b ondisk.Block) bool { return b.Lver != 0 && b.Value == RestartBlock(0).Value }

// ErrRestarted is what CheckCopy finds.
var ErrRestarted = errors.New("was taken for a whole resource by a repair, which put it ahead of the other disks")

// CheckCopy refuses as one of a resource's several disks an area whose lver a
// repair has raised: it would outrank every hold on the others. A repair cannot
// know that of an area with no mark as a member, and older releases read no marks.
func CheckCopy(dev blockio.Device, offset int64, timeout time.Duration) error {
	n := ondisk.BlockSector(RestartHost)
	head, err := ReadPadded(dev, offset, int64(n+1)*ondisk.MaxSector, timeout)
	if err != nil {
		return err
	}
	// Both places, since the leader that tells the sector size may be damaged.
	for _, size := range []int{ondisk.MinSector, ondisk.MaxSector} {
		if b, intact := ondisk.DecodeBlock(head[n*size:]); intact && IsRestart(b) {
			return fmt.Errorf("%w at lver %d", ErrRestarted, b.Lver)
		}
	}
	return nil
}
