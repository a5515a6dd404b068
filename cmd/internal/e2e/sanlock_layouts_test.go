package e2e

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// layoutTools are shell functions that format with the real sanlock. Offsets are
// in areas, of $A MiB with $Z-byte sectors.
const layoutTools = `set -e -o pipefail; cd "$1"; Z=512 A=1
	space() { touch "$2"; sanlock direct init -s "$1:0:${2//:/\\:}:$((${3:-0} * A << 20))" -o 1 -Z $Z -A ${A}M >/dev/null; }
	resource() { touch "$3"; sanlock direct init -r "$1:$2:${3//:/\\:}:$((${4:-0} * A << 20))" -Z $Z -A ${A}M "${@:5}" >/dev/null; }
	put() { dd of="$1" bs=1 seek="$2" conv=notrunc status=none; sync "$1"; }
	`

// layOut runs a script with layoutTools in dir.
func layOut(t *testing.T, dir, script string) string {
	t.Helper()
	rig.NeedProgram(t, "sanlock")
	if r := rig.Start(t, layoutTools+script, dir).Wait(); r.Status != 0 {
		t.Fatalf("%s\n%+v", script, r)
	}
	return dir
}

// tree lists a mount's lockspaces and resources, on one line.
func tree(t *testing.T, h *rig.Host) string {
	t.Helper()
	r := rig.Start(t, `cd "$1"; LC_ALL=C; shopt -s nullglob; echo */ */*`, h.Mountpoint).Want(0)
	return strings.TrimSpace(r.Stdout)
}

func awaitTree(t *testing.T, h *rig.Host, want string) {
	t.Helper()
	rig.Eventually(t, "the mount has "+want, func() bool { return tree(t, h) == want })
}

// inMount starts a script in a mount's top directory.
func inMount(t *testing.T, h *rig.Host, script string, args ...string) *rig.Job {
	t.Helper()
	return rig.Start(t, `cd "$1" || exit; shift; `+script, append([]string{h.Mountpoint}, args...)...)
}

func checksums(t *testing.T, dir string) string {
	return rig.Start(t, `cd "$1"; find . -type f -printf '%T@ ' -exec cksum {} \; | sort`, dir).Want(0).Stdout
}

// browse reads every file of a mount, tries to change it, and unmounts it.
func browse(t *testing.T, h *rig.Host, want string) {
	t.Helper()
	wantEqual(t, "the tree", tree(t, h), want)
	text := inMount(t, h, `find . -type f -exec cat {} +`).Want(0, "state browsing\n").Stdout
	wantEqual(t, "free resources", strings.Count(text, "state free\n"), len(strings.Fields(want))-strings.Count(want+" ", "/ "))
	inMount(t, h, `for d in */; do ! flock -n "$d/new" true && ! rmdir "$d" || exit; done; ! mkdir new`).Want(0, "Read-only file system")
	rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
}

const lvmLayout = `truncate -s $((80 * A))M lvmlock; space lvm_vg0 lvmlock
	resource lvm_vg0 GLLK lvmlock 65; resource lvm_vg0 VGLK lvmlock 66
	resource lvm_vg0 Xy3f1c-lv-one lvmlock 67; resource lvm_vg0 '#unused' lvmlock 68
	resource lvm_vg0 '#unused' lvmlock 69; resource lvm_vg0 Zq9k2d-lv-two lvmlock 70`

const lvmTree = "lvm_vg0/ lvm_vg0/GLLK lvm_vg0/VGLK lvm_vg0/Xy3f1c-lv-one lvm_vg0/Zq9k2d-lv-two"

func TestLVMLayoutIsBrowsed(t *testing.T) {
	t.Parallel()
	for sectorSize, geometry := range map[int]string{512: "Z=512 A=1;", 4096: "Z=4096 A=8;"} {
		dir := layOut(t, rig.Dir(t), geometry+lvmLayout)
		before := checksums(t, dir)
		browse(t, rig.Mount(t, dir+"/lvmlock"), lvmTree)
		browse(t, rig.Mount(t, rig.Loop(t, dir+"/lvmlock", sectorSize, "--read-only")), lvmTree)
		wantEqual(t, "the checksums", checksums(t, dir), before)
	}
}

func TestOVirtLayoutsAreBrowsed(t *testing.T) {
	t.Parallel()
	// A file domain's path has the server's name and a colon in it.
	dir := layOut(t, rig.Dir(t), `mkdir -p "nfs.example:_export one/dom/"{dom_md,images/i1}; cd nfs*/dom
		truncate -s 8M dom_md/ids; space dom dom_md/ids
		truncate -s 128M dom_md/leases; echo 'an old lock, not sanlock' | put dom_md/leases 0
		resource dom SDM dom_md/leases 1; resource dom vol-a dom_md/leases 100; resource dom vol-b dom_md/leases 127
		printf '\x12\x15\x20\x16 vdsm index' | put dom_md/xleases $((1 << 20))
		resource dom vm-1 dom_md/xleases 3; resource '' '' dom_md/xleases 4; resource dom vm-2 dom_md/xleases 5
		resource dom gone dom_md/xleases 6 -z 1
		resource dom vol-f images/i1/vol-f.lease; resource dom written-by-a-guest images/i1/vol-f
		space hosted-engine ../hosted-engine.lockspace`)
	before := checksums(t, dir)
	domain := dir + "/nfs.example:_export one/dom"
	browse(t, rig.Mount(t, domain, domain+"/../hosted-engine.lockspace"),
		"dom/ hosted-engine/ dom/SDM dom/vm-1 dom/vm-2 dom/vol-a dom/vol-b dom/vol-f")

	var volumes []string
	for _, name := range []string{"xleases", "ids", "leases"} {
		volumes = append(volumes, rig.Loop(t, domain+"/dom_md/"+name, 512, "--read-only"))
	}
	browse(t, rig.Mount(t, volumes[0], volumes[1:]...), "dom/ dom/SDM dom/vm-1 dom/vm-2 dom/vol-a dom/vol-b")
	wantEqual(t, "the checksums", checksums(t, dir), before)
}

const libvirtLayout = `L=__LIBVIRT__DISKS__; space $L $L; disk() { resource $L "$1" "$1"; }; `

func TestLibvirtLayoutIsBrowsedAsItChanges(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), libvirtLayout+`disk 0cc175b9; disk 92eb5ffe; ln 92eb5ffe again; ln -s 0cc175b9 link
		echo notes >README; mkfifo fifo; mkdir sub; ln -s nowhere dangling`)
	const l = "__LIBVIRT__DISKS__/"
	before := checksums(t, dir)
	browse(t, rig.Mount(t, dir, dir+"/0cc175b9", dir+"/sub/.."), l+" "+l+"0cc175b9 "+l+"92eb5ffe")
	wantEqual(t, "the checksums", checksums(t, dir), before)

	h := rig.Mount(t, dir)
	layOut(t, dir, `L=__LIBVIRT__DISKS__; resource $L 4a8a08f0 4a8a08f0; rm 0cc175b9; mv 92eb5ffe moved; rm again; space other other`)
	inMount(t, h, `cat $1/4a8a08f0 $1/92eb5ffe other/.status && ! cat $1/0cc175b9`, l).Want(0, "No such file")
	wantEqual(t, "the tree", tree(t, h), l+" other/ "+l+"4a8a08f0 "+l+"92eb5ffe")
	layOut(t, dir, `rm other __LIBVIRT__DISKS__`)
	wantEqual(t, "the tree", tree(t, h), l+" "+l+"4a8a08f0 "+l+"92eb5ffe")
	inMount(t, h, `cat $1/.status`, l).Want(0, "but not the lockspace itself")
}

func TestGrowthAndRenamedSlotsAreFollowed(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), lvmLayout)
	device := rig.Loop(t, dir+"/lvmlock", 512)
	h := rig.Mount(t, device, "--host-id", "5")
	old := inMount(t, h, `exec 9<lvm_vg0/Xy3f1c-lv-one; echo open; until [ -e "$1/go" ]; do sleep 0.05; done; flock -n 9`, dir).AwaitOutput("open")

	layOut(t, dir, `truncate -s 96M lvmlock; resource lvm_vg0 grown lvmlock 90; resource lvm_vg0 renamed lvmlock 67
		resource lvm_vg0 '#unused' lvmlock 70; resource lvm_vg0 _GLLK_disabled lvmlock 65; losetup --set-capacity `+device+`; touch go`)
	old.Want(65, "Stale file handle")
	inMount(t, h, `cd lvm_vg0; flock -n grown flock -n renamed cat grown`).Want(0, "state exclusive\nholder 5 1")
	wantEqual(t, "the tree", tree(t, h), "lvm_vg0/ lvm_vg0/VGLK lvm_vg0/_GLLK_disabled lvm_vg0/grown lvm_vg0/renamed")
	inMount(t, h, `cd lvm_vg0; flock -n new true; rm grown`).Want(1, "new: Operation not permitted", "'grown': Operation not permitted")

	// Removing the volume group renames its lockspace.
	holder := inMount(t, h, `exec 9>lvm_vg0/grown; echo held; exec sleep 600`).AwaitOutput("held")
	layOut(t, dir, `for slot in 65 66 67 90; do resource '#unused' '#unused' lvmlock $slot; done; space '#unused' lvmlock`)
	if status := holder.Wait().Status; status != 143 && status != 137 {
		t.Errorf("the holder ended with %d", status)
	}
	awaitTree(t, h, "")
}

func TestEveryReferenceImageShowsItsState(t *testing.T) {
	t.Parallel()
	const free, held = "state free\n", "state exclusive\nholder 1 1 unknown host1\n"
	const v5 = "state unsupported\nproblem unsupported: its format version is 7, and only 6 is known\n"
	images := map[string]string{
		"lockspace-512-1m":       "",
		"lockspace-4096-1m":      "",
		"lockspace-4096-8m":      "",
		"lockspace-joined-event": "res1\n" + free + "1 state unknown\n10 state unknown\n2 state free\n",
		"resource-cleared":       "",
		"resource-fresh":         "res1\n" + free,
		"resource-fresh-4096-1m": "res1\n" + free,
		"resource-num-hosts-8":   "res1\n" + free,
		"resource-exclusive":     "res1\n" + held + "1 state unknown\n2 state unknown\n",
		"resource-released":      "res1\n" + free + "1 state unknown\n2 state unknown\n",
		"resource-shared":        "res1\nstate shared\nholder 1 1 unknown host1\nholder 2 1 unknown host2\n1 state unknown\n2 state unknown\n",
		"resource-request":       "res1\n" + held + "1 state unknown\n2 state unknown\n",
		"resource-lvb":           "res1\n" + free + "1 state unknown\n2 state unknown\n",
		"rindex":                 "alpha\n" + free + "delta\n" + free + "gamma\n" + free + "1 state unknown\n",
		"v5-fresh":               "res1\n" + v5,
		"v5-no-timeout-dead-ext": "res1\n" + v5 + "1 state unknown\n2 state unknown\n",
		"leasefs-1":              "kept\nstate exclusive\nholder 2 1 unknown web2\n2 state unknown\n",
	}
	packed, err := filepath.Glob("../../../lease/testdata/*.img.gz")
	rig.Must(t, err)
	wantEqual(t, "the number of images", len(packed), len(images)+1) // and the native one
	for name, want := range images {
		storage := image(t, name)
		before := rig.Read(storage)
		// With the images' own T, a silent host would soon be failing.
		h := rig.Mount(t, storage, "--read-only")
		got := inMount(t, h, `cd *; LC_ALL=C; shopt -s nullglob
			for f in *; do echo $f; grep -E '^(state|holder|problem) ' $f; done
			cd .hosts; for f in *; do echo $f $(grep ^state $f); done`).Want(0).Stdout
		wantEqual(t, name, strings.ReplaceAll(got, "failing", "unknown"), want)
		rig.Leasefs(t, "umount", h.Mountpoint).Want(0)
		wantEqual(t, name+" is unchanged", rig.Read(storage) == before, true)
	}
}

func TestBadAreasSpoilNothingElse(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s a; for i in 1 2 3 4 5; do resource s r$i a $i; done
		printf x | put a $(((1 << 20) + 40)); printf x | put a $((2 << 20)); printf x | put a $(((3 << 20) + 1024))
		resource s twice a 6; resource s twice b; resource lost orphan b 1
		space twin c; resource twin r c 1; space twin d
		"$LEASEFS" init --format sanlock short jobs >/dev/null; truncate -s 1500000 short; cp `+image(t, "v5-fresh")+` v5
		space ix h; sanlock direct format -x ix:h:1048576; resource ix r h 3; printf x | put h $(((1 << 20) + 24))
		space slot1 e; resource slot1 r e 1; head -c 512 /dev/urandom | put e 0`)
	h := rig.Mount(t, dir, "--host-id", "2")
	wantEqual(t, "the tree", tree(t, h), "demo/ ix/ jobs/ lost/ s/ slot1/ twin/ demo/res1 ix/r lost/orphan s/r1 s/r2 s/r3 s/r4 s/r5 s/twice slot1/r twin/r")
	for file, words := range map[string][]string{
		"s/r1":        {"state damaged\nproblem damaged: checksum"},
		"s/r2":        {"state damaged\nproblem damaged: magic"},
		"s/r3":        {"state damaged\nproblem damaged: the dblock of host 1"},
		"s/twice":     {"state damaged\nproblem damaged: 2 areas claim", dir + "/a at offset 6291456 and " + dir + "/b at offset 0"},
		"twin/r":      {"state damaged", `2 areas claim to be lockspace "twin"`},
		"demo/res1":   {"state unsupported"},
		"lost/orphan": {"resource_name orphan", "state free"},
	} {
		inMount(t, h, `cat "$1"; flock -n "$1" true`, file).Want(71, append(words, "No locks available")...)
	}
	for space, problem := range map[string]string{
		"twin": "2 areas claim", "demo": "format version is 5", "jobs": "shorter than", "lost": "but not the lockspace itself",
	} {
		inMount(t, h, `cat "$1/.status"; ls "$1/.hosts"`, space).Want(0, "state failed\n", problem)
	}
	inMount(t, h, `flock -n s/r4 flock -n slot1/r flock -n ix/r true`).Want(0)
	inMount(t, h, `touch ix/new`).Want(1, "No locks available")
	h.AwaitLog("since its index is damaged")

	// A second claim that comes later counts too, and each lasts only while it stands.
	layOut(t, dir, `resource s twice a 6 -z 1; resource s r5 f; rm c; resource twin r d 1`)
	inMount(t, h, `ls s; flock -n s/twice true && echo locked; flock -n s/r5 true`).Want(71, "locked")
	inMount(t, h, `flock -n twin/r true`).Want(0)
	// What an ls of one lockspace finds holds for the others too.
	layOut(t, dir, `space lost g`)
	inMount(t, h, `ls s; flock -n lost/orphan true`).Want(0)
	layOut(t, dir, `cp d d.bak`)
	inMount(t, h, `ls; flock -n twin/r true`).Want(71)
}

func TestANameTwiceInAnIndexIsRefused(t *testing.T) {
	t.Parallel()
	storage := rig.SanlockStorage(t)
	h := rig.Mount(t, storage)
	inMount(t, h, `cd jobs; touch r other`).Want(0)
	layOut(t, filepath.Dir(storage), `resource jobs r leases.img 5; sanlock direct update -x jobs:leases.img:1048576 -e r:5242880`)
	inMount(t, h, `cd jobs; ls; cat r; ! rm r && flock -n other true && flock -n r true`).Want(71, "other\nr\nmagic", "2 areas claim")
}

func TestOddNamesAreEscapedAndLocked(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space .a/b f; i=0; for name in a/b a%2Fb 100% .status .. $'new\nline' `+strings.Repeat("/", 48)+`; do resource .a/b "$name" f $((++i)); done
		"$LEASEFS" init --format sanlock own jobs --io-timeout 1`)
	h := rig.Mount(t, dir, "--host-id", "1")
	spelled := map[string]string{
		"a%2Fb": "a/b", "a%252Fb": "a%2Fb", "100%": "100%", "%2Estatus": ".status", "%2E.": "..", "new%0Aline": `new\x0aline`,
		strings.Repeat("%2F", 48): strings.Repeat("/", 48),
	}
	listed, err := os.ReadDir(h.Mountpoint + "/%2Ea%2Fb")
	rig.Must(t, err)
	wantEqual(t, "the number of files", len(strings.Fields(inMount(t, h, `ls %2Ea%2Fb`).Want(0).Stdout)), len(spelled))
	for _, e := range listed {
		if e.Name()[0] != '.' {
			inMount(t, h, `cd %2Ea%2Fb; flock -n -- "$1" cat -- "$1" && flock -n -- "$1" true`, e.Name()).Want(0, "resource_name "+spelled[e.Name()]+"\n", "state exclusive")
		}
	}
	inMount(t, h, `cd %2Ea%2Fb; cat a%2fb; cat 100%25`).Want(1, "a%2fb: No such file", "100%25: No such file")
	inMount(t, h, `cd jobs; flock -n %2Fvar flock -n %2fvar cat %2Fvar %2fvar; rm %2fvar; ls`).Want(0, "resource_name /var\n", "resource_name %2fvar\n", "\n%2Fvar\n")
}

func TestDiscoveredResourceExcludesSanlock(t *testing.T) {
	t.Parallel()
	// Each resource is on another file than its lockspace.
	dir := layOut(t, rig.Dir(t), libvirtLayout+`disk one`)
	sanlock := rig.StartSanlock(t, "peer")
	joining := sanlock.Client("add_lockspace", "-s", "__LIBVIRT__DISKS__:2:"+dir+"/__LIBVIRT__DISKS__:0", "-o", "1")
	h := rig.Mount(t, dir, "--host-id", "1")
	joining.Want(0)
	layOut(t, dir, `resource __LIBVIRT__DISKS__ two two`)
	client := sanlock.Client("command", "-c", "/bin/sleep", "600")
	pid := fmt.Sprint(client.PID)
	rig.Eventually(t, "the client is registered", func() bool { return sanlock.Client("inquire", "-p", pid).Wait().Status == 0 })

	for _, name := range []string{"one", "two"} {
		file, resource := h.Mountpoint+"/__LIBVIRT__DISKS__/"+name, fmt.Sprintf("__LIBVIRT__DISKS__:%s:%s/%[1]s:0", name, dir)
		holder := rig.Start(t, `exec 9>"$1" || exit; echo held; exec sleep 600`, file).AwaitOutput("held")
		sanlock.Client("acquire", "-r", resource, "-p", pid).Want(1, "acquire done -243")
		holder.Signal(syscall.SIGKILL)
		holder.Wait()
		rig.Start(t, `cat "$1"`, file).Want(0, "state free")

		sanlock.Client("acquire", "-r", resource, "-p", pid).Want(0)
		rig.Start(t, `cat "$1"; flock -n "$1" true`, file).Want(1, "state exclusive\nholder 2 1 ")
		waiter := rig.Start(t, `exec flock "$1" true`, file).AwaitBlocked()
		sanlock.Client("release", "-r", resource, "-p", pid).Want(0)
		waiter.Want(0)
	}

	// A descriptor on a file that has been made anew must not lock the old one.
	old := inMount(t, h, `exec 9<__LIBVIRT__DISKS__/one; echo open; until [ -e "$1/go" ]; do sleep 0.05; done; flock -n 9`, dir).AwaitOutput("open")
	layOut(t, dir, `rm one; resource __LIBVIRT__DISKS__ one one`)
	sanlock.Client("acquire", "-r", "__LIBVIRT__DISKS__:one:"+dir+"/one:0", "-p", pid).Want(0)
	inMount(t, h, `flock -n __LIBVIRT__DISKS__/one true`).Want(1)
	layOut(t, dir, `touch go`)
	old.Want(1)
}

func TestResourcesOfAnotherShapeThanTheirLockspace(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space small ids; resource big r r512; Z=4096 A=8; space big ids8; resource big own ids8 1; A=1; resource small r r4k`)
	h := rig.Mount(t, dir+"/ids", dir+"/ids8", dir+"/r512", rig.Loop(t, dir+"/r4k", 4096), "--host-id", "1")
	inMount(t, h, `for f in small/r big/own big/r; do flock -n $f cat $f | grep -E '^(sector_size|state|problem)'; done`).
		Want(0, "sector_size 4096\nstate exclusive\nsector_size 4096\nstate exclusive\nsector_size 512\nstate exclusive\n")
}

func TestLongScanShowsProgress(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s big; resource s far big 4999`)
	h := rig.Mount(t, dir+"/big")
	wantEqual(t, "progress is logged", strings.Contains(h.Stderr(), " of 5000 MiB"), true)
	wantEqual(t, "the tree", tree(t, h), "s/ s/far")
}

func TestAFileThatHangsSpoilsNoOther(t *testing.T) {
	t.Parallel()
	dir := layOut(t, rig.Dir(t), `space s ids; resource s good ids 1; resource s bad other`)
	path := rig.NewFaultyPath(t, dir+"/other")
	h := rig.Mount(t, dir+"/ids", path.Path, "--host-id", "1", "--io-timeout", "1")
	for _, fault := range []rig.Fault{rig.Fail, rig.Hang} {
		path.Set(t, fault)
		wantEqual(t, "the tree", tree(t, h), "s/ s/bad s/good")
		inMount(t, h, `flock -n s/good echo locked; flock -n s/bad true`).Want(71, "locked")
	}
	h.AwaitLog("cannot scan all of the storage")
	path.Set(t, rig.Healthy)
	rig.Eventually(t, "it can be locked again", func() bool { return inMount(t, h, `flock -n s/bad true`).Wait().Status == 0 })
}
