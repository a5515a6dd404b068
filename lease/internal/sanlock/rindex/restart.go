package rindex

import (
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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
