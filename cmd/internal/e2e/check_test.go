package e2e

import (
	"bytes"
	"encoding/base64"
	"fmt"
	"path/filepath"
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

func TestCheckAndRepairBesideAMount(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage, dir := rig.Storage(t), rig.Dir(t)
	h := rig.Mount(t, storage, "--host-id", "1")
	rig.Start(t, `cd "$1"; for name in free free free block lost; do flock $name true || exit; done`, h.Path("")).Want(0)
	holder := h.Hold("held")
	rig.Leasefs(t, "check", storage).Want(0, "1 lockspace and 4 resources: 0 problems")

	leader := flipByte(t, storage, firstResource+48)
	flipByte(t, storage, firstResource+mib+3*512)
	heldLeader := readSector(t, storage, firstResource+3*mib)
	flipByte(t, storage, firstResource+3*mib+60)
	flipByte(t, storage, 8*512+60)
	entries := readSector(t, storage, mib+512)
	clear(entries[2*64:][:64])
	writeSector(t, storage, mib+512, entries)

	before := rig.Read(storage)[512:]
	rig.Leasefs(t, "check", storage).Want(1, "slot of host 9", `leader of resource "free"`, `dblock 2 of resource "block"`,
		`it is free, but its area has resource "lost"`, "5 problems, 0 repaired")
	rig.Leasefs(t, "check", "--repair", "--save", dir+"/missing/saved", storage).Want(74, "cannot save a sector")
	wantEqual(t, "the storage is unchanged", rig.Read(storage)[512:] == before, true)

	saved := filepath.Join(dir, "saved")
	rig.Leasefs(t, "check", "--repair", "--save", saved, storage).Want(1, "wrote it free, at lver 3", "joined as host 2", `listed "lost" there`,
		"is alive, and may hold this lease", saved, "5 problems, 4 repaired")
	line := fmt.Sprintf("%d %s %s\n", firstResource, base64.StdEncoding.EncodeToString(leader), storage)
	wantEqual(t, "the leader was saved", strings.Contains(rig.Read(saved), line), true)
	rig.Start(t, `cd "$1"; flock free cat free && flock block true && flock lost cat lost`, h.Path("")).Want(0, "token 4\n", "token 2\n")
	wantEqual(t, "the holder runs", holder.Running(), true)
	wantEqual(t, "its leader was left alone", bytes.Equal(flipByte(t, storage, firstResource+3*mib+60), heldLeader), true)
	rig.Leasefs(t, "check", storage).Want(0, "0 problems")
}

func TestCheckFindsNothingWrongWithSoundImages(t *testing.T) {
	t.Parallel()
	rig.Leasefs(t, "check", image(t, "leasefs-1")).Want(0, "1 resource: 0 problems")
	rig.NeedProgram(t, "sanlock")
	storage := rig.Blank(t, 8*mib)
	rig.Start(t, `sanlock direct init -s "other:0:$1:0" && sanlock direct init -r "other:db:$1:2097152"`, storage).Want(0)
	rig.Leasefs(t, "check", storage).Want(0, "1 lockspace and 1 resource: 0 problems")
	flipByte(t, storage, 2*mib+48)
	rig.Leasefs(t, "check", "--repair", storage).Want(1, "no index vouches for its name", "direct init -r")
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
