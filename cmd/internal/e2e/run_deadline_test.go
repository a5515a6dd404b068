package e2e

import (
	"os"
	"path/filepath"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// With the daemon frozen and the guard dead, only run is left to stop its job. It
// learns of that latest if the mount answers until just before the lease runs out.
func TestRunAloneStopsItsJobBeforeTheLeaseMoves(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage, log := rig.Storage(t), filepath.Join(rig.Dir(t), "log")
	rig.Run(t, "truncate", "-s", ">16M", storage)
	path := rig.NewFaultyPath(t, storage)
	h := rig.Mount(t, path.Path, "--host-id", "1")
	const writer = `trap '' TERM; echo ready; exec 8<> <(:); while echo old >>"$0"; do read -rt 0.05 -u 8; done`
	// Each run looks at the mount at its own moment of a second.
	var jobs []*rig.Job
	for range 5 {
		jobs = append(jobs, rig.Start(t, `exec "$LEASEFS" run -s "$1" bash -c "$3" "$2"`, h.Path("r"), log, writer).AwaitOutput("ready"))
		time.Sleep(150 * time.Millisecond)
	}
	slot := watchSlot(t, storage)
	path.Set(t, rig.Fail)
	time.Sleep(rig.T)
	renewed, _, _ := slot.last()
	time.Sleep(time.Until(renewed.Add(8*rig.T - 300*time.Millisecond)))
	freezeWithoutGuard(t, h)
	for _, job := range jobs {
		awaitLoss(t, job)
	}
	h.Signal(syscall.SIGKILL)
	for _, job := range jobs {
		job.Want(75)
	}
	info, err := os.Stat(log)
	rig.Must(t, err)
	if ran := info.ModTime().Sub(renewed); ran > dead {
		t.Errorf("the job still ran %v after the last renewal; other hosts may take its lease after %v", ran, dead)
	}
}
