package direct

import (
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (d disk) member() diskset.Disk {
	return diskset.Disk{Device: d.device(), Offset: d.Offset, Label: fmt.Sprintf("%s at offset %d", d.Path, d.Offset)}
}

// checkSet refuses disks that are not a whole resource, by the given check if they
// are several. It returns them as a ballot may use them.
func (r *resource) checkSet(timeout time.Duration, check func(*diskset.Set) error) (disks []quorum.Disk, err error) {
	var members []diskset.Disk
	for _, d := range r.disks {
		members, disks = append(members, d.member()), append(disks, quorum.Disk{Device: d.device(), Offset: d.Offset})
	}
	if len(members) == 1 {
		if err = members[0].CheckWhole(timeout); !diskset.Refused(err) {
			return disks, err
		}
	} else {
		set := diskset.New(env.Real{}, r.Lockspace, r.Name, members, timeout)
		for i := range disks {
			disks[i].Device = set.Device(i)
		}
		err = check(set)
	}
	if err != nil {
		return nil, coded{codeCopiesDiffer, fmt.Errorf("%q: %w", r.Name, err)}
	}
	return disks, nil
}

// checkDistinct follows the formatting of several disks. Only their marks show
// that two paths lead to one.
func checkDistinct(disks []disk, g ondisk.Geometry) error {
	var marks []ondisk.Member
	for _, d := range disks {
		mark, err := d.member().Mark(g, ioTimeout)
		if err != nil {
			return err
		}
		if i := slices.Index(marks, mark); i >= 0 {
			return fmt.Errorf("%w: %s and %s are one disk, which would count twice; format the resource again with different ones", errs.ErrInvalid, disks[i].Path, d.Path)
		}
		marks = append(marks, mark)
	}
	return nil
}
