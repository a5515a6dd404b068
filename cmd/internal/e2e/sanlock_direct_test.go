package e2e

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
	"github.com/leasefs/leasefs/cmd/internal/rig"
)

// Each line is given to "sanlock direct" and to "leasefs direct", in directories
// that begin alike, with blank files a, b and c. A line that begins with $ is a
// shell command. With ? only the first line is compared: the rest is garbage in sanlock.
var directScripts = map[string]string{
	"host IDs": `
		init -s ls:0:a:0 -o 1
		init -r ls:r:a:1M
		renew_id -s ls:2:a:0
		release_id -s ls:2:a:0
		acquire_id -s ls:2:a:0 -e bob -o 1
		read_leader -s ls:2:a:0
		renew_id -s ls:2:a:0 -o 3 -e bob
		renew_id -s ls:2:a:0
		renew_id -s ls:2:a:0 -o 1
		release_id -s ls:2:a:0
		release_id -s ls:2:a:0
		acquire_id -s ls:2:a:0 -e a:b
		dump a -f 1
		acquire_id
		acquire_id -s ls:0:a:0
		acquire_id -s ls:2001:a:0
		acquire_id -s other:3:a:0
		acquire_id -s ls:3:missing:0
		acquire_id -s ls:3:b:0
		acquire_id -s ls:3:a:1M
		acquire_id -s ls:3:a:100M
		renew_id -s other:2:a:0
		release_id -s ls:2:b:0`,
	"4096-byte sectors": `
		init -s ls:0:a:1M -o 1 -Z 4096 -A 1M
		init -r ls:r:a:2M -Z 4096 -A 1M
		acquire_id -s ls:250:a:1M -e bob -o 1
		renew_id -s ls:250:a:1M -o 1
		acquire -r ls:r:a:2M -i 251 -g 1
		acquire -r ls:r:a:2M -i 250 -g 1
		release_id -s ls:250:a:1M
		dump a:1M -f 2
		format -x ls:b:0 -Z 4096 -A 2M
		update -x ls:b:0 -e r:134M
		lookup -x ls:b:0 -e r
		lookup -x ls:b:0 -e :5M
		init -r ls:q:b:4M -Z 4096 -A 2M
		rebuild -x ls:b:0
		dump b -f 1 -Z 4096 -A 2M`,
	"acquire": `
		init -s ls:0:a:0 -o 1
		init -r ls:r:a:1M -n 8
		release -r ls:r:a:1M
		acquire -r ls:r:a:1M -i 9 -g 1
		acquire -r ls:r:a:1M -i 1 -g 1 -n 16
		acquire -r ls:r:a:1M -i 2 -g 1
		acquire -r ls:r:a:1M:SH -i 1 -g 1
		acquire -r ls:r:a:1M:2 -i 1 -g 2
		acquire -r ls:r:a:1M -i 1 -g 1
		read_leader -r ls:r:a:1M -a 1
		dump a:1M -f 2
		acquire -r ls:other:a:1M -i 1 -g 1
		acquire -r other:r:a:1M -i 1 -g 1
		acquire -r ls:r:missing:0 -i 1 -g 1
		acquire -r ls:r:b:0 -i 1 -g 1
		acquire -r ls:r:a:100M -i 1 -g 1
		release -r ls:other:a:1M
		release -r other:r:a:1M
		release -r ls:r:missing:0
		release -r ls:r:b:0
		release -r ls:r:a:100M
		init -r ls:r:b:0
		$ printf x | dd of=b bs=1 seek=2048 conv=notrunc,fsync
		acquire -r ls:r:b:0 -i 1 -g 1
		init -r ls:r:b:0 -z 1
		acquire -r ls:r:b:0 -i 1 -g 1`,
	"several disks": `
		init -r ls:r:a:0:b:1048576:c:0:a:2097152
		read_leader -r ls:r:a:0:b:1048576:c:0:a:2097152
		acquire -r ls:r:a:0:b:1048576:c:0:a:2097152 -i 3 -g 4
		acquire -r ls:r:a:0:b:1048576:c:0:a:2097152 -i 1 -g 1
		init -r ls:r:a:0
		read_leader -r ls:r:a:0:b:1048576:c:0
		read_leader -r ls:r:a:0:b:1048576
		read_leader -r ls:r:missing:0:b:1048576:c:0
		read_leader -r ls:r:a:4194304:b:1048576:c:0
		read_leader -r ls:r:a:104857600:b:104857600:c:0
		? read_leader -r ls:r:missing:0:gone:0:c:0
		init -r ls:r:missing:0:b:1048576
		init -r ls:r:c:0 -n 7
		read_leader -r ls:r:a:0:b:1048576:c:0`,
	"write_leader": `
		init -r ls:r:a:1M
		$ printf 'owner_id 3\nlver 7\n\n# why\nextra1 1\nchecksum 0x1\nresource_name \n' >fields
		write_leader -r ls:r:a:1M -F fields
		$ sanlock direct read_leader -r ls:r:a:1M | sed 's/_name r/_name q/; s/^\(flags\).*/\1 0x11/; s/\(generation\|timeout\|write_id\) 0/\1 5/' >fields
		write_leader -r ls:other:a:1M -F fields
		read_leader -r ls:q:a:1M
		write_leader -r ls:q:b:0 -F fields
		$ printf x | dd of=b bs=1 seek=20 conv=notrunc,fsync; echo num_hosts 9 >fields
		read_leader -r ls:q:b:0
		write_leader -r ls:q:b:0 -F fields
		read_leader -r ls:q:b:0
		write_leader -r ls:q:b:0 -F missing`,
	"next_free": `
		init -s ls:0:a:0
		format -x ls:a:1M
		init -r ls:r:a:3M
		init -r ls:r:a:4M -z 1
		init -r ls:r:a:5M
		next_free a -Z 512 -A 1M
		next_free a:3145728 -Z 512 -A 1M
		next_free a:5242880 -Z 512 -A 1M
		next_free a:104857600 -Z 512 -A 1M
		next_free b -Z 512 -A 1M
		next_free missing -Z 512 -A 1M
		next_free a -Z 512 -A 2M
		next_free a -A 1M
		no_such_action`,
	"index": `
		lookup -x ls:a:1M
		update -x ls:a:1M -e r:3M
		rebuild -x ls:a:1M
		format
		format -x ls:missing:0
		format -x ls:a:1M -Z 4096
		format -x ls:a:1M
		lookup -x ls:a:1M
		lookup -x ls:a:1M -e r
		update -x ls:a:1M -e r:3M
		update -x ls:a:1M -e q:5242880
		update -x ls:a:1M -e last:2047M
		lookup -x ls:a:1M -Z 4096
		lookup -x ls:a:1M -e q
		lookup -x ls:a:1M -e last
		lookup -x ls:a:1M -e :3M
		lookup -x ls:a:1M -e :4M
		lookup -x ls:a:1M -e r:3M
		lookup -x ls:a:1M -e r:0
		lookup -x ls:a:1M -e q:3M
		lookup -x ls:a:1M -e q:4M
		lookup -x ls:a:1M -e :3145729
		lookup -x other:a:1M
		lookup -x ls:a:100M
		update -x ls:a:1M -e n
		update -x ls:a:1M -e :4M
		update -x ls:a:1M -e n:512
		update -x ls:a:1M -e renamed:3M
		update -x ls:a:1M -e q -z 1
		update -x ls:a:1M -e q:5M -z 1
		update -x ls:a:1M -e :4M -z 1
		init -r ls:r1:a:3M
		init -r other:r2:a:4M
		init -r ls:r3:a:5M -z 1
		rebuild -x ls:a:1M
		dump a:1M -f 1
		$ dd if=a of=b bs=1M skip=1 count=1 conv=notrunc,fsync
		lookup -x ls:b:0
		$ printf '\2' | dd of=b bs=1 seek=6 conv=notrunc,fsync
		lookup -x ls:b:0
		$ printf '\2\0' | dd of=a bs=1 seek=1048592 conv=notrunc,fsync
		lookup -x ls:a:1M
		format -x ls:a:1M`,
}

func TestDirectDoesWhatSanlockDoes(t *testing.T) {
	t.Parallel()
	rig.NeedProgram(t, "sanlock")
	for name, script := range directScripts {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			theirs, ours := newDirectUser(t, "sanlock"), newDirectUser(t, rig.Binary())
			for line := range strings.Lines(strings.TrimSpace(script)) {
				line = strings.TrimSpace(line)
				want, got := theirs.run(line), ours.run(line)
				if diff := cmp.Diff(want.Stdout, got.Stdout); diff != "" || got.Status != want.Status {
					t.Fatalf("%s: status %d, and sanlock's %d\n%s%s", line, got.Status, want.Status, got.Stderr, diff)
				}
				if got.Status != 0 && !strings.HasPrefix(got.Stderr, "leasefs direct: ") {
					t.Errorf("%s: failed with no cause: %q", line, got.Stderr)
				}
				for _, disk := range []string{"a", "b", "c"} {
					wantSameButForClocks(t, line, filepath.Join(theirs.dir, disk), filepath.Join(ours.dir, disk))
				}
			}
		})
	}
}

type directUser struct {
	t            *testing.T
	program, dir string
}

func newDirectUser(t *testing.T, program string) directUser {
	u := directUser{t, program, rig.Dir(t)}
	rig.Start(t, `cd "$1" && truncate -s 6M a && truncate -s 2M b c`, u.dir).Want(0)
	return u
}

var (
	// A timestamp that is set, and the checksums that depend on one.
	clockFields = regexp.MustCompile(`(timestamp|inp3) [1-9]\d*| 0*[1-9]\d*( \d{4} \d{4})|(sum) \w+`)
	isClockless = regexp.MustCompile(`(?m)^timestamp 0$`)
)

func (u directUser) run(line string) rig.Result {
	command, firstLine := strings.CutPrefix(line, "? ")
	cmd := exec.Command(u.program, append([]string{"direct"}, strings.Fields(command)...)...)
	if script, ok := strings.CutPrefix(line, "$ "); ok {
		cmd = exec.Command("bash", "-ec", script)
	}
	var stdout, stderr strings.Builder
	cmd.Dir, cmd.Stdout, cmd.Stderr = u.dir, &stdout, &stderr
	if err := cmd.Run(); cmd.ProcessState == nil {
		u.t.Fatal(err)
	}
	text := stdout.String()
	if firstLine {
		text, _, _ = strings.Cut(text, "\n")
	} else if !isClockless.MatchString(text) {
		text = clockFields.ReplaceAllString(text, "$1$2$3 (clock)")
	}
	return rig.Result{Stdout: text, Stderr: stderr.String(), Status: cmd.ProcessState.ExitCode()}
}

func wantSameButForClocks(t *testing.T, after, theirs, ours string) {
	want, got := withoutClocks(t, theirs), withoutClocks(t, ours)
	if len(got) != len(want) {
		t.Fatalf("%s: %s has %d bytes, and sanlock's %d", after, ours, len(got), len(want))
	}
	for at := 0; at < len(want); at += 512 {
		if !bytes.Equal(got[at:at+512], want[at:at+512]) {
			t.Fatalf("%s: %s differs in the sector at %d\n%s", after, ours, at, cmp.Diff(want[at:at+512], got[at:at+512]))
		}
	}
}

// withoutClocks reduces each timestamp to whether it is set, and each checksum
// to whether it is right. It also leaves out leasefs's tags and marks.
func withoutClocks(t *testing.T, path string) []byte {
	image, err := os.ReadFile(path)
	rig.Must(t, err)
	le, table := binary.LittleEndian, crc32.MakeTable(crc32.Castagnoli)
	reduce := func(record []byte, summed int, clocks ...int) {
		if le.Uint32(record[summed:]) == ^crc32.Update(1, table, record[:summed]) {
			copy(record[summed:], "good")
		}
		for _, at := range clocks {
			le.PutUint64(record[at:], min(le.Uint64(record[at:]), 1))
		}
	}
	for at := 0; at+512 <= len(image); at += 512 {
		switch sector := image[at:]; le.Uint32(sector) {
		case 0:
			if string(sector[256:260]) == "LFSM" {
				clear(sector[256:512])
			}
		case 0x08292011:
			clear(sector[20:24]) // padding, where sanlock leaves what was in its memory
		case 0x12212010, 0x06152010, 0x11282016:
			reduce(sector, 168, 152, 192)
		default:
			if string(sector[256:260]) == "LFST" {
				clear(sector[256:512])
			}
			if le.Uint32(image[at-at%mib:]) == 0x06152010 {
				reduce(sector, 48, 32)
			}
		}
	}
	return image
}
