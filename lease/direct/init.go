package direct

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/diskset"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (c *call) init() error {
	onLockspace, areaErr := c.onLockspace()
	g, geometryErr := c.geometry()
	timeout, timeoutErr := c.timeout()
	numHosts, hostsErr := c.number("-n", math.MaxInt32)
	wipe, wipeErr := c.number("-z", 1)
	if err := cmp.Or(areaErr, geometryErr, timeoutErr, hostsErr, wipeErr); err != nil {
		return err
	}
	if onLockspace {
		return c.initLockspace(g, timeout)
	}
	return c.initResource(g, numHosts, wipe == 1)
}

func (c *call) initLockspace(g ondisk.Geometry, timeout time.Duration) error {
	ls, err := c.openLockspace(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if ls.Name == "" {
		return errEmptyName
	}
	if g, err = prepare(g, 1, ls.disk); err != nil {
		return err
	}
	// The first slot goes last: that makes the lockspace exist.
	area, first := ondisk.NewLockspace(g, ls.Name, uint16(timeout/time.Second)), g.NewSector()
	clear(area[:copy(first, area)])
	if err := ls.file.Write(area, ls.Offset, ioTimeout); err != nil {
		return err
	}
	return ls.file.Write(first, ls.Offset, ioTimeout)
}

func (c *call) initResource(g ondisk.Geometry, numHosts int, wipe bool) error {
	r, err := c.openResource(blockio.ReadWrite)
	if err != nil {
		return err
	}
	if !wipe && (r.Lockspace == "" || r.Name == "") {
		return errEmptyName
	}
	if g, err = prepare(g, 1, r.disks...); err != nil {
		return err
	}
	leader := ondisk.NewResourceLeader(g, r.Lockspace, r.Name, numHosts)
	if wipe {
		leader.Magic, leader.WriteTimestamp = ondisk.ClearedMagic, env.Timestamp(c.env)
	}
	area, marks := ondisk.NewResource(leader, g.Align), diskset.NewMarks(c.env, len(r.disks))
	isSet := len(r.disks) > 1 && !wipe
	for i, d := range r.disks {
		if isSet {
			marks[i].Encode(area[g.MemberOffset():])
		}
		if err := d.file.Write(area, d.Offset, ioTimeout); err != nil {
			return err
		}
	}
	if isSet {
		return checkDistinct(r.disks, g)
	}
	return nil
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
