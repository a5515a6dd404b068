package e2e

import (
	"fmt"
	"path/filepath"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// traffic is what a loop device has done.
type traffic struct{ sectorsRead, sectorsWritten int }

// trafficOf runs a script on a lockspace so slow to renew that the script's I/O is all there is.
func trafficOf(t *testing.T, resources, script string) traffic {
	device := rig.Loop(t, rig.Blank(t, 32<<30), 512)
	rig.Init(t, device, "--format", "native", "--hosts", "4", "--resources", resources, "--ttl", endlessTTL)
	h := rig.Mount(t, device)
	now := func() (so traffic) {
		var other int
		_, err := fmt.Sscan(rig.Read("/sys/block/"+filepath.Base(device)+"/stat"), &other, &other, &so.sectorsRead, &other, &other, &other, &so.sectorsWritten)
		rig.Must(t, err)
		return so
	}
	// A new mount reads all the names once, in the background. This listing begins later.
	inDir(t, h, `ls; exec 9>r; flock -u 9`).Want(0)
	var before traffic
	rig.Eventually(t, "the disk is idle", func() bool {
		before = now()
		time.Sleep(rig.T / 4)
		return now() == before
	})
	inDir(t, h, script).Want(0)
	after := now()
	return traffic{after.sectorsRead - before.sectorsRead, after.sectorsWritten - before.sectorsWritten}
}

func TestACycleWritesTwoSectors(t *testing.T) {
	t.Parallel()
	wantEqual(t, "sectors written in each", trafficOf(t, "100", `exec 9<r; for _ in {1..50}; do flock 9 && flock -u 9 || exit; done`).sectorsWritten/50, 2)
}

func TestALargerLockspaceIsNotReadMoreForAName(t *testing.T) {
	t.Parallel()
	const script = `for i in {1..50}; do test ! -e missing$i && touch new$i || exit; done`
	if small, large := trafficOf(t, "1000", script), trafficOf(t, "100000", script); large.sectorsRead > 2*small.sectorsRead {
		t.Errorf("%d sectors were read with room for 100,000, and %d for 1,000", large.sectorsRead, small.sectorsRead)
	}
}
