package rindex

import (
	"errors"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// placeholder is the name of LVM's free resource slots.
const placeholder = "#unused"

// Scan finds the resources of storage that has no index, by their leaders.
type Scan struct {
	Storage
}

// List reads one sector of each area that an index could cover. A name that
// two areas claim is left out: hosts might not choose the same one.
func (s Scan) List() ([]Resource, error) {
	var resources []Resource
	claims := map[string]int{}
	for area := 1; area < FirstArea+s.Geometry.MaxResources(); area++ {
		offset := int64(area) * s.Geometry.Align
		name, err := s.nameAt(offset)
		if errors.Is(err, blockio.ErrPastEnd) {
			break
		}
		if err != nil {
			return nil, err
		}
		if name != "" && name != placeholder {
			claims[name]++
			resources = append(resources, Resource{name, offset})
		}
	}
	return slices.DeleteFunc(resources, func(r Resource) bool { return claims[r.Name] > 1 }), nil
}

// Has reads one sector, and reports whether r still exists.
func (s Scan) Has(r Resource) (bool, error) {
	name, err := s.nameAt(r.Offset)
	return name == r.Name, err
}

func (s Scan) nameAt(offset int64) (string, error) {
	sector, err := s.readSectors(offset, 1)
	if l := ondisk.DecodeLeader(sector); err == nil && l.Magic == ondisk.ResourceMagic && l.Lockspace == s.Lockspace {
		return l.Name, nil
	}
	return "", err
}
