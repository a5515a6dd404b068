package e2e

import (
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"github.com/leasefs/leasefs/lease/direct"
)

func TestFullIndexGivesENOSPC(t *testing.T) {
	t.Parallel()
	// The header says how many entries there are, and 16,000 would take long to fill.
	const maxResourcesField = 16
	storage := rig.Storage(t)
	header := readSector(t, storage, mib)
	wantEqual(t, "entries", binary.LittleEndian.Uint32(header[maxResourcesField:]), 16000)
	binary.LittleEndian.PutUint32(header[maxResourcesField:], 2)
	writeSector(t, storage, mib, header)
	rig.Start(t, `cd "$1"; touch a b && ! touch c && rm a && flock -n c ls`, rig.Mount(t, storage).Path("")).Want(0, "'c': No space left", "b\nc\n")
}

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
