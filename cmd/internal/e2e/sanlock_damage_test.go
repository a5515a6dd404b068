package e2e

import (
	"bytes"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestFullIndexGivesENOSPC(t *testing.T) {
	t.Parallel()
	// The header says how many entries there are, and 16,000 would take long to fill.
	const maxResourcesField = 16
	storage := rig.SanlockStorage(t)
	header := readSector(t, storage, mib)
	wantEqual(t, "entries", binary.LittleEndian.Uint32(header[maxResourcesField:]), 16000)
	binary.LittleEndian.PutUint32(header[maxResourcesField:], 2)
	writeSector(t, storage, mib, header)
	rig.Start(t, `cd "$1"; touch a b && ! touch c && rm a && flock -n c ls`, rig.Mount(t, storage).Path("")).Want(0, "'c': No space left", "b\nc\n")
}

func TestCheckAndRepairBesideAMount(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	storage, dir := rig.SanlockStorage(t), rig.Dir(t)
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

func TestDamageSpoilsOnlyItsResource(t *testing.T) {
	t.Parallel()
	storage := rig.SanlockStorage(t)
	h := rig.Mount(t, storage)
	rig.Start(t, `touch "$1" "$2"; cat "$1"`, h.Path("bad"), h.Path("good")).Want(0)
	leader := readSector(t, storage, firstResource)
	leader[110] ^= 1
	writeSector(t, storage, firstResource, leader)

	rig.Start(t, `cat "$1"`, h.Path("bad")).Want(0, "state damaged\nproblem damaged: checksum")
	rig.Start(t, `flock -n "$1" true`, h.Path("bad")).Want(71, "No locks available")
	rig.Start(t, `: >"$1" || rm "$1"`, h.Path("bad")).Want(1, "No locks available")
	h.AwaitLog("checksum")
	rig.Start(t, `flock -n "$1" ls "${1%/*}"`, h.Path("good")).Want(0, "bad\ngood\n")
	wantEqual(t, "the damaged sector", string(readSector(t, storage, firstResource)), string(leader))
}
