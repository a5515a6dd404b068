package e2e

import (
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/leasefs/leasefs/lease/direct"
)

func TestWatchdogRefusesTooManyLockspaces(t *testing.T) {
	t.Parallel()
	dog, storage := rig.NewWatchdog(t, time.Second, watchdogOptions), rig.Storage(t)
	// A resource names a lockspace, and is quicker to make than one. On a disk, they would slow other tests.
	others := rig.FileSystem(t, "-t", "tmpfs", "none") + "/others"
	rig.Run(t, "truncate", "-s", "256M", others)
	for i := range 256 {
		init := []string{"init", "-r", fmt.Sprintf("ls%d:r:%s:%dM", i, others, i)}
		wantEqual(t, "direct init", direct.Run(init, io.Discard, os.Stderr), 0)
	}
	rig.StartMount(t, storage, others, "--fence-timeout", "6", "--watchdog", dog.Path).Want(64, "257 lockspaces; a watchdog serves at most 256")
	_, deadline := dog.State()
	wantEqual(t, "the watchdog is stopped", deadline.IsZero(), true)
}

func TestMetricsSocketPathIsLimited(t *testing.T) {
	t.Parallel()
	storage, dir := rig.Storage(t), rig.Dir(t)+"/"
	longest := dir + strings.Repeat("s", 107-len(dir))
	rig.StartMount(t, storage, "--metrics", longest+"s").Want(64, "at most 107 bytes")
	rig.Mount(t, storage, "--read-only", "--metrics", longest)
	_, err := os.Stat(longest)
	rig.Must(t, err)
}
