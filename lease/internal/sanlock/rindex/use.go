package rindex

import (
	"errors"
	"slices"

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
