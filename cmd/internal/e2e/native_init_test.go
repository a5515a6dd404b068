package e2e

import (
	"maps"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

func TestInitSaysWhatALockspaceSurvives(t *testing.T) {
	t.Parallel()
	for args, words := range map[string][]string{
		"a":                      {"outage under 50s, but not the loss of its one disk", "takes 140s", "64 hosts and 16000 resources"},
		"a b c":                  {"outage under 5s, and the loss of 1 of its 3 disks", "takes 15s"},
		"a b c d e --ttl 2":      {"outage under 0.7s, and the loss of 2 of its 5 disks", "takes 2s"},
		"a --resources 100000":   {"64 hosts and 100000 resources"},
		"a --hosts 3 --ttl 12.5": {"takes 12.5s", "3 hosts"},
	} {
		t.Run(args, func(t *testing.T) {
			t.Parallel()
			dir := rig.Dir(t)
			r := rig.Start(t, `cd "$1"; "$LEASEFS" init $2 jobs`, dir, args).Want(0, words...)
			wantEqual(t, "only the UUID is on stdout", regexp.MustCompile(`^[0-9a-f-]{36}\n$`).MatchString(r.Stdout), true)
			var file unix.Stat_t
			rig.Must(t, unix.Stat(dir+"/a", &file))
			wantEqual(t, "the file is sparse", file.Blocks*512 < mib && file.Size > 100*mib, true)
		})
	}
}

func TestWhatChoosesTheFormat(t *testing.T) {
	t.Parallel()
	const mount = `leasefs mount --io-timeout 1 --log-file log `
	for script, want := range map[string]string{
		`leasefs init s jobs`:                                          "native",
		`leasefs init s jobs --format sanlock`:                         "sanlock",
		`leasefs init s jobs --align 1M`:                               "sanlock",
		mount + `--create jobs s m`:                                    "native",
		mount + `--create jobs s m --format sanlock --fence-timeout 5`: "sanlock",
		mount + `--create jobs s m --sanlock-watchdog-timeout 30`:      "sanlock",
		`mkdir d m; leasefs init d old --align 1M --io-timeout 1; ` + mount + `d m; mkdir m/s; ln d/s.leases s`: "native",
		`mkdir d m; leasefs init d old; ` + mount + `d m --format sanlock; mkdir m/s; ln d/s.leases s`:          "sanlock",
	} {
		t.Run(want, func(t *testing.T) {
			t.Parallel()
			rig.OnMachine(t, `install_leasefs; `+script+`; leasefs status --wait 0 s`).Want(0, "\nformat: "+want+"\n")
		})
	}
}

func TestInitFitsTheSmallestDevice(t *testing.T) {
	t.Parallel()
	small := rig.Loop(t, rig.Blank(t, 8*mib), 512)
	disks := []string{rig.Loop(t, rig.Blank(t, 64*mib), 512), small, filepath.Join(rig.Dir(t), "file")}
	init := slices.Concat([]string{"init", "--hosts", "8"}, disks, []string{"jobs"})
	rig.Leasefs(t, append(init, "--resources", "1000")...).Want(65, small+" has 8388608 bytes, which is room for ")
	room := regexp.MustCompile(`and (\d+) resources`).FindStringSubmatch(rig.Leasefs(t, init...).Want(0).Stderr)[1]
	h := mountDisks(t, disks)
	inDir(t, h, `for i in $(seq $1); do flock r$i sh -c "printf %512s >.lvb/r$i" || exit; done; cat .status`, room).Want(0, "disks_working 3\n")
}

func TestInitRefusesWhatIsNoSetOfDisks(t *testing.T) {
	t.Parallel()
	dir, shared := rig.Dir(t), rig.Blank(t, 16*mib)
	rig.Start(t, `cd "$1"; : >a; ln a hard; ln -s a soft; echo precious >text; ln -s "$2" loop1; ln -s "$3" loop2`,
		dir, rig.Loop(t, shared, 512), rig.Loop(t, shared, 512)).Want(0)
	before, blank := snapshot(t, dir), rig.Read(shared)
	for _, tc := range []struct {
		args   string
		status int
		words  string
	}{
		{"x y x jobs", 64, "x and x are the same disk"},
		{"a x hard jobs", 64, "a and hard are the same disk"},
		{"soft a x jobs", 64, "soft and a are the same disk"},
		{"loop1 x loop2 jobs", 64, "loop2 are the same disk"},
		{"x y jobs", 64, "2 disks; use 1, 3 or 5"},
		{"./x ./y ./z", 64, `"./z" is a path, and the lockspace's NAME comes last`},
		{"t u v w x y z jobs", 64, "7 disks; use 1, 3 or 5"},
		{"x y . jobs", 64, "is a directory"},
		{"x y text jobs", 65, "data at byte 0"},
		{"x y z jobs --format sanlock", 64, "has one disk"},
		{"x y z jobs --align 1M", 64, "has one disk"},
		{"x jobs --format native --align 1M", 64, "only sanlock's format has an alignment"},
		{"x jobs --format 2", 64, "use native or sanlock"},
		{"x jobs --format sanlock --ttl 10", 64, "no ttl"},
		{"x jobs --ttl 1.999", 64, "from 2 to 2100"},
		{"x jobs --ttl 10 --io-timeout 1", 64, "choose one"},
		{"x jobs --io-timeout 0.1 --fence-timeout 0.5", 64, "a lease lasts 1.3s; the least is 2s"},
		{"x jobs --resources 1000001", 64, "from 1 to 1000000"},
	} {
		rig.Start(t, `cd "$1"; "$LEASEFS" init $2`, dir, tc.args).Want(tc.status, tc.words)
		if !maps.Equal(before, snapshot(t, dir)) || rig.Read(shared) != blank {
			t.Fatalf("%s has changed a file", tc.args)
		}
	}
}
