package e2e

import (
	"fmt"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestRepairBesideASanlockDaemon(t *testing.T) {
	t.Parallel()
	rig.NeedRoot(t)
	p := &peers{storage: rig.SanlockStorage(t), sector: 512, align: 1, sanlock: rig.StartSanlock(t, "peer")}
	joining := p.sanlock.Client("add_lockspace", "-s", "jobs:2:"+p.storage+":0", "-o", "1")
	p.mount = rig.Mount(t, p.storage, "--host-id", "1")
	joining.Want(0)

	// sanlock is host 2, and holds each resource when its records are damaged.
	const leader, theirs, unused = 0, 3, 4 // sectors
	cases := []struct {
		name, mode string
		damaged    []int64
		outcome    string
		repaired   int64 // the sector, if any
	}{
		{"leader", "", []int64{leader}, "host 2 (peer) is alive, and may hold this lease", -1},
		{"dblock", "", []int64{theirs}, "host 2 (peer) is alive, and only that host may write", -1},
		{"both", "", []int64{leader, theirs}, "so every host must be gone", -1},
		{"sharer's dblock", ":SH", []int64{theirs}, "host 2 (peer) is alive, and only that host may write", -1},
		{"another's dblock", "", []int64{unused}, "joined as host 3, and emptied it", unused},
		{"shared", ":SH", []int64{leader}, "wrote it free", leader},
		{"entry", "", nil, `listed "entry" there`, -1},
	}
	resources, holders := make([]string, len(cases)), make([]rig.Holder, len(cases))
	sectorAt := func(resource int, sector int64) int64 { return firstResource + int64(resource)*mib + sector*512 }
	for i, tc := range cases {
		_, resources[i] = p.create(t, tc.name)
		holders[i] = p.sanlock.NewHolder()
		holders[i].Do("acquire", resources[i]+tc.mode).Want(0)
	}
	freePath, free := p.create(t, "free")
	rig.Start(t, `exec 9>"$1"; flock -u 9`, freePath).Want(0)
	flipByte(t, p.storage, sectorAt(len(cases), leader)+40) // its checksum still shows that it was free
	flip := func(resource int) {
		for _, sector := range cases[resource].damaged {
			flipByte(t, p.storage, sectorAt(resource, sector)+40)
		}
	}
	for i := range cases {
		flip(i)
	}
	entries := readSector(t, p.storage, mib+512)
	clear(entries[(len(cases)-1)*64:][:64])
	writeSector(t, p.storage, mib+512, entries)

	before, saved := rig.Read(p.storage), filepath.Join(rig.Dir(t), "saved")
	report := rig.Leasefs(t, "check", "--repair", "--highest-token", "99", "--save", saved, p.storage).Want(1).Stdout
	after := rig.Read(p.storage)
	wantEqual(t, "sanlock's slot was replaced", strings.Contains("\n"+rig.Read(saved), "\n512 "), false)
	for i, tc := range cases {
		wantEqual(t, fmt.Sprintf("%q is in\n%s", tc.outcome, report), strings.Contains(report, tc.outcome), true)
		for sector := range int64(mib / 512) {
			at := sectorAt(i, sector)
			wantEqual(t, fmt.Sprintf("sector %d of %q was written", sector, tc.name), before[at:at+512] != after[at:at+512], sector == tc.repaired)
		}
		if tc.repaired < 0 {
			flip(i)
		}
	}

	for i, tc := range cases {
		path := p.mount.Path(tc.name)
		rig.Start(t, `cat "$1"; flock -n "$1" true`, path).Want(1, "\nholder 2 1 ", " peer\n")
		holders[i].Do("release", resources[i]).Want(0)
		holders[i].Do("acquire", resources[i]).Want(0)
		holders[i].Do("release", resources[i]).Want(0)
		rig.Start(t, `flock -n "$1" cat "$1"`, path).Want(0, "\ntoken 3\n")
	}
	holders[0].Do("acquire", free).Want(0)
	rig.Start(t, `cat "$1"`, freePath).Want(0, "\nlver 2\n", "state exclusive\nholder 2 1 ")
	rig.Leasefs(t, "check", p.storage).Want(0, "0 problems")
}
