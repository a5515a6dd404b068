package e2e

import (
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// With another namespace's /proc, run would not find the job that it has to stop.
func TestRunNeedsItsOwnProc(t *testing.T) {
	t.Parallel()
	h := rig.Cluster(t, 1)[0]
	r := inDir(t, h, `unshare --pid --fork "$LEASEFS" run f echo ran`).Want(64, "PID namespace")
	wantEqual(t, "output", r.Stdout, "")
	inDir(t, h, `unshare --pid --fork --mount-proc "$LEASEFS" run f echo ran`).Want(0, "ran")
}
