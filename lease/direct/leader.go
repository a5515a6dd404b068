package direct

import (
	"cmp"
	"fmt"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// readLeader returns the record as read even if it is bad, and zeros if there is none.
func readLeader(args []string) ([]ondisk.Field, error) {
	o, err := parseOptions(args, "sroZA", 0)
	a, areaErr := o.area()
	g, geometryErr := o.geometry()
	var leader ondisk.Leader
	if err = cmp.Or(err, areaErr, geometryErr); err == nil {
		leader, err = a.readLeader(g)
	}
	if o.values["-s"] != "" {
		return leader.SlotFields(), err
	}
	return leader.ResourceFields(), err
}

func (a area) readLeader(g ondisk.Geometry) (ondisk.Leader, error) {
	file, err := a.open(blockio.ReadOnly)
	if err != nil {
		return ondisk.Leader{}, err
	}
	defer file.Close()
	leader, err := leaderAt(file, a.offset)
	switch {
	case err != nil:
		return leader, err
	case !a.isLockspace:
		return leader, describe(leader.CheckResource(a.lockspace, a.resource))
	case a.hostID == 0:
		return ondisk.Leader{}, fmt.Errorf("%w: host ID 0; slots begin at 1", errs.ErrInvalid)
	}
	sectorSize := int64(cmp.Or(g.SectorSize, int(leader.SectorSize)))
	if g.SectorSize == 0 && (!isLeader(leader.Magic) || sectorSize != ondisk.MinSector && sectorSize != ondisk.MaxSector) {
		return ondisk.Leader{}, fmt.Errorf("there is no lockspace at offset %d of %s", a.offset, a.path)
	}
	if leader, err = leaderAt(file, a.offset+int64(a.hostID-1)*sectorSize); err != nil {
		return leader, err
	}
	return leader, describe(leader.CheckSlot(a.lockspace))
}

func leaderAt(dev blockio.Device, offset int64) (ondisk.Leader, error) {
	sector, err := readRecord(dev, offset)
	if err != nil {
		return ondisk.Leader{}, err
	}
	return ondisk.DecodeLeader(sector), nil
}

func isLeader(magic uint32) bool { return magic == ondisk.DeltaMagic || magic == ondisk.ResourceMagic }

func describe(flaw error) error {
	if flaw == nil {
		return nil
	}
	return fmt.Errorf("the record is %w", flaw)
}
