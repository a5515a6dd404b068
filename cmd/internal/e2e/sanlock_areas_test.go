package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

func TestGivenAreasAreChecked(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s ids 1; for f in a b c; do resource s r $f; done; ln a hard; ln -s a soft; mkdir mnt; Z=4096 A=8; space big big`)
	before := checksums(t, dir)
	for _, tc := range []struct {
		flags  string
		status int
		words  string
	}{
		{"-s s", 64, "-s"},
		{"-s :1:ids:1M", 64, "has no name"},
		{"-s s:1:ids:0", 65, "blank"},
		{"-s other:1:ids:1M", 65, `holds lockspace "s", not "other"`},
		{"-s big:1:big:1M", 65, "in the middle"},
		{"-s s:1:ids:1048577", 64, "512-byte sector"},
		{"-s s:2001:ids:1M", 64, "allows 1 to 2000"},
		{"-s s:1:missing:0", 65, "does not exist"},
		{"-s s:1:ids:1M -s s:2:ids:1M", 64, "given twice"},
		{"-s s:1:ids:1M --create s ids", 64, "choose one"},
		{"-r s:r:a:0:SH", 64, "a mode or an lver"},
		{"-r s::a:0", 64, "is empty"},
		{"-r s:r:a:0:a:0", 64, "twice"},
		{"-r s:r:a:0:b:0:a:1048576", 64, "same file twice"},
		{"-r s:r:a:0:hard:0:b:0", 64, "same file twice"},
		{"-r s:r:a:0:b:0:soft:0", 64, "same file twice"},
		{"-r s:r:a:0:b:0:c:0:d:0:e:0", 64, "disks"},
		{"-r s:r:a:0:missing:0", 65, "does not exist"},
		{"-r s:r:a:0 -r s:r:b:0", 64, "given twice"},
		{"-r s:r:a:0 -r s:q:hard:0", 64, "the same area"},
		{"-s s:1:ids:1M -r s:r:ids:1M", 64, "the same area"},
		{"-r s:r:a:0 --host-id 1", 65, "but not the lockspace itself"},
	} {
		rig.Start(t, `cd "$1"; "$LEASEFS" mount --foreground $2 mnt`, dir, tc.flags).Want(tc.status, tc.words)
	}
	wantEqual(t, "the checksums", checksums(t, dir), before)
}

func TestLockspacesAtAnyOffset(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `f='a b:c,d'; space one "$f" 2; space unnamed "$f" 3; space two "$f" 4; resource one r "$f" 0
		sanlock direct format -x 'two:a b\:c,d:8388608'
		touch odd; sanlock direct init -s odd:0:odd:524288 -o 1; resource odd r odd 2`)
	file := dir + `/a b\:c,d`
	flags := func(id int) []string {
		return []string{fmt.Sprintf("one:%d:%s:2097152", id, file), "-s", fmt.Sprintf("two:%d:%s:4194304", id+10, file), "-s", fmt.Sprintf("odd:%d:%s/odd:524288", id, dir)}
	}
	a, b := rig.StartMount(t, "-s", flags(1)...), rig.StartMount(t, "-s", flags(2)...)
	wantEqual(t, "the tree", tree(t, a.Ready()), "odd/ one/ two/ odd/r one/r")
	inMount(t, a, `exec 7>odd/r 8>one/r 9>two/new && echo held && exec sleep 600`).AwaitOutput("held")
	inMount(t, b.Ready(), `cat two/.status two/new; flock -n odd/r true || flock -n one/r true || flock -n two/new true`).
		Want(1, "host_id 12\n", "offset 4194304\n", "state exclusive\nholder 11 1 ")
	rig.Start(t, `sanlock direct read_leader -s "two:11:$1:4194304"; sanlock direct lookup -x "two:$1:8388608" -e new`, file).
		Want(0, "owner_id 11\n", "name new offset 10485760")

	// A scan finds those that are aligned, and takes no slot of the other for a beginning.
	h := rig.Mount(t, dir, "--read-only")
	wantEqual(t, "the tree", tree(t, h), "odd/ one/ two/ unnamed/ odd/r one/r two/new")
	inMount(t, h, `cat odd/.status odd/r`).Want(0, "but not the lockspace itself", "state exclusive\nholder 1 1 unknown \n")
}

func TestResourceOnSeveralDisks(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s ids; resource s r a; resource s r b 2; resource s r c; mv c .c`)
	resource := strings.ReplaceAll("s:r:D/c:0:D/a:0:D/b:2097152", "D", dir)
	a := rig.StartMount(t, "-r", resource, "-s", "s:1:"+dir+"/ids:0")
	b := rig.StartMount(t, dir, "-r", resource, "--host-id", "2")
	unaware := rig.StartMount(t, dir, "--host-id", "3")
	a.Ready().AwaitLog("goes without one of its 3 disks")
	inMount(t, b.Ready(), `flock -n s/r true`).Want(0)

	rig.Must(t, os.Rename(dir+"/.c", dir+"/c"))
	inMount(t, b, `ls s; flock -n s/r true`).Want(0) // its scan finds the disk before it opens it
	inMount(t, a, `exec 9>s/r && echo held && exec sleep 600`).AwaitOutput("held")
	for _, disk := range []string{"a:0", "b:2097152", "c:0"} {
		rig.Eventually(t, disk+" shows the holder", func() bool {
			return strings.Contains(rig.Start(t, `sanlock direct read_leader -r "s:r:$1"`, dir+"/"+disk).Wait().Stdout, "owner_id 1\n")
		})
	}
	inMount(t, b, `cat s/r; ls s; flock -n s/r true`).Want(1, "state exclusive\nholder 1 1 ")
	inMount(t, unaware.Ready(), `ls s; cat s/r; flock -n s/r true`).Want(71, "3 areas claim")
}

// Another host may be holding the name in the file that this one cannot read.
func TestNameIsNotCreatedWhileStorageIsUnread(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s ids; sanlock direct format -x s:ids:1048576 -Z 512 -A 1M; resource s elsewhere other`)
	path := rig.NewFaultyPath(t, dir+"/other")
	path.Set(t, rig.Fail)
	h := rig.Mount(t, dir+"/ids", path.Path, "--host-id", "1", "--io-timeout", "1")
	inMount(t, h, `flock -n s/elsewhere true`).Want(66, "No locks available")
	h.AwaitLog("storage that has not been read")
	path.Set(t, rig.Healthy)
	rig.Eventually(t, "the file is read", func() bool { return tree(t, h) == "s/ s/elsewhere" })
	inMount(t, h, `flock -n s/elsewhere flock -n s/new true`).Want(0)
}

func TestNewFileOfAResourceOutwaitsTheHolderOfTheOld(t *testing.T) {
	t.Parallel()
	dir, log := rig.Dir(t), filepath.Join(rig.Dir(t), "log")
	const makeResource = `truncate -s 1M "$1/$2"; "$LEASEFS" direct init -r "jobs:r:$1/$2:0"`
	rig.Start(t, `truncate -s 1M "$1/ids"; "$LEASEFS" direct init -s "jobs:0:$1/ids:0" -o 1; `+makeResource, dir, "first").Want(0)
	old, next := rig.StartMount(t, dir, "--host-id", "1"), rig.StartMount(t, dir, "--host-id", "2")
	holder := rig.Start(t, keepsWriting, old.Ready().Path("r"), log).AwaitOutput("token")
	next.Ready()

	rig.Start(t, `rm "$1/first"; sleep 2`, dir).Want(0)
	wantEqual(t, "a holder may remove its file", holder.Running(), true)
	rig.Start(t, makeResource, dir, "second").Want(0)
	rig.Start(t, writesNew, next.Path("r"), log).Want(0)
	holder.Want(137)
	wantOldBeforeNew(t, log)
}

func TestGivenResourceWhoseFileIsMadeAgainLosesItsHolder(t *testing.T) {
	t.Parallel()
	storage, dir := rig.SanlockStorage(t), rig.Dir(t)
	const makeResource = `rm -f "$1"; truncate -s 1M "$1"; "$LEASEFS" direct init -r "jobs:r:$1:0"`
	file, log := dir+"/r", dir+"/log"
	rig.Start(t, makeResource, file).Want(0)
	holder := rig.Start(t, keepsWriting, rig.Mount(t, storage, "-r", "jobs:r:"+file+":0").Path("r"), log).AwaitOutput("token")
	rig.Start(t, makeResource, file).Want(0)
	rig.Start(t, writesNew, rig.Mount(t, storage, "-r", "jobs:r:"+file+":0").Path("r"), log).Want(0)
	holder.Want(137)
	wantOldBeforeNew(t, log)
}

func TestAnUnsafeFileOfResourcesGrantsNothing(t *testing.T) {
	t.Parallel()
	lower := layOut(t, rig.Dir(t), `resource jobs r file`)
	h := rig.Mount(t, rig.SanlockStorage(t), overlay(t, lower, rig.Dir(t)))
	h.AwaitLog("only reading a file")
	inMount(t, h, `cat jobs/r; flock -n jobs/r true || echo refused`).Want(0, "state free\n", "refused\n")
}

func TestPathWithColonsGetsItsCure(t *testing.T) {
	t.Parallel()
	dir := rig.Dir(t)
	const disk, escaped = "pci-0000:00:1f.2-ata-1", `pci-0000\:00\:1f.2-ata-1`
	rig.Start(t, `cd "$1"; mkdir mnt; "$LEASEFS" init --format sanlock "$2" jobs; : >scsi-0:0`, dir, disk).Want(0)
	for _, tc := range []struct {
		command string
		status  int
		words   string
	}{
		{"mount -s jobs:1:" + disk + ":0 mnt", 64, "'" + escaped + "'"},
		{"mount -r jobs:r:" + disk + ":0 mnt", 64, "'" + escaped + "'"}, // it reads as two disks
		{"mount -r jobs:r:first:0:" + disk + ":0 mnt", 64, "'" + escaped + "'"},
		{"direct dump " + disk, 1, "'" + escaped + "'"},
		{"direct dump scsi-0:0", 1, `'scsi-0\:0'`},
		{"direct lookup -x jobs:" + disk + ":1M", 1, "'" + escaped + "'"},
		{"mount -s jobs:1:not:attached:0 mnt", 64, `a colon in a path is written \:`},
		{"direct dump not:attached", 1, `a colon in a path is written \:`},
		{"direct dump pci-0000:00:1f.2-absent", 1, `a colon in a path is written \:`},
		{"direct read_leader -s jobs:1:" + escaped + ":0", 0, "space_name jobs"},
	} {
		rig.Start(t, `cd "$1"; "$LEASEFS" $2`, dir, tc.command).Want(tc.status, tc.words)
	}
}
