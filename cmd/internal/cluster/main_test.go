package cluster

import (
	"flag"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"
)

// patience is how long anything may take before it counts as hung. It covers a
// boot on a busy machine, and TCP's back-off after a cut.
const patience = 4 * time.Minute

var (
	workDir      = flag.String("dir", "", "an empty directory for disks and consoles")
	hostCount    = flag.Int("hosts", 2, "2 or 3")
	ioTimeout    = flag.Int("io-timeout", 2, "T, in seconds")
	storageNames = flag.String("storage", "nfs4,nfs3,iscsi512,iscsi4096", "the storages to test")
	formatName   = flag.String("format", "native", "sanlock or native")
	tracing      = flag.Bool("trace", false, "show every job and its output as they come")
)

// site is shared by all cases, since a boot takes longer than most of them.
var site *machines

// TestMain takes the command that boots a guest as its operands.
func TestMain(m *testing.M) {
	if flag.Parse(); *workDir == "" {
		return
	}
	storages, err := chooseStorages(strings.Split(*storageNames, ","))
	if err == nil && *hostCount != 2 && *hostCount != 3 {
		err = fmt.Errorf("there can be 2 or 3 hosts, not %d", *hostCount)
	}
	if err == nil && !isNative() && *formatName != "sanlock" {
		err = fmt.Errorf("there is no format %q", *formatName)
	}
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(64)
	}
	if site, err = newMachines(storages, *hostCount); err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(1)
	}
	defer site.powerOff()
	m.Run()
}
