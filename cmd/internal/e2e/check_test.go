package e2e

import (
	"fmt"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func flipByte(t *testing.T, storage string, off int64) (damaged []byte) {
	sector := readSector(t, storage, off-off%512)
	sector[off%512] ^= 0xff
	writeSector(t, storage, off-off%512, sector)
	return sector
}

func TestStatusAndCheckRefuseBadInput(t *testing.T) {
	t.Parallel()
	blank := rig.Blank(t, mib)
	for _, command := range []string{"status", "check"} {
		rig.Leasefs(t, command).Want(64, command+" takes")
		rig.Leasefs(t, command, blank).Want(65, "not a lockspace")
		rig.Leasefs(t, command, blank+".missing").Want(65, "does not exist")
		rig.Leasefs(t, command, strings.Repeat("a/", 2048)).Want(64, "4096 bytes; the limit is 4095")
		rig.Leasefs(t, append([]string{command}, strings.Fields(strings.Repeat("a ", 1025))...)...).Want(64, "1025 storage paths; the limit is 1024")
	}
	many := []string{"mount"}
	for i := range 1026 {
		many = append(many, fmt.Sprint(i))
	}
	rig.Leasefs(t, many...).Want(64, "1025 storage paths; the limit is 1024")
	rig.Leasefs(t, "mount", "-s", "jobs:1:"+strings.Repeat("a", 4096)+":0", "mnt").Want(64, "4096 bytes; the limit is 4095")
	rig.Leasefs(t, "check", "--highest-token", "5", blank).Want(64, "go with --repair")
	rig.Leasefs(t, "check", "--repair", "--highest-token", "-1", blank).Want(64, `--highest-token is "-1"`)
	rig.Leasefs(t, "status", "--wait", "soon", blank).Want(64, `--wait is "soon"`)
}
