package direct

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/internal/mutate"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

const (
	// mostAllocated is for one call: a few copies of the largest area that a
	// record can declare.
	mostAllocated = 64 * ondisk.MiB
	// longestWait is for one call: 8T + W and then 2T, with the largest of each.
	longestWait = (10*255 + 61) * time.Second
)

// specimen is an image with lockspace demo, and the sectors in it that matter.
type specimen struct {
	content  []byte
	resource int // the offset of one
	records  []int
}

// specimens are two of leasefs's, with a holder and a deletion, and three of sanlock's.
func specimens(t testing.TB) []specimen {
	all := []specimen{
		{content: usedImage(t, 512), resource: 3 * ondisk.MiB},
		{content: usedImage(t, 4096), resource: 3 * ondisk.MiB},
		{content: image(t, "rindex"), resource: 3 * ondisk.MiB},
		{content: image(t, "resource-shared"), resource: ondisk.MiB},
		{content: image(t, "resource-exclusive"), resource: ondisk.MiB},
	}
	for i := range all {
		s := &all[i]
		size := int(ondisk.DecodeLeader(s.content).SectorSize)
		s.records = []int{ondisk.MiB - size}
		for area := 0; area < len(s.content); area += ondisk.MiB {
			s.records = append(s.records, area, area, area+size, area+2*size, area+3*size)
		}
		s.records = append(s.records, s.resource, s.resource, s.resource+2*size, s.resource+3*size)
	}
	return all
}

func usedImage(t testing.TB, sectorSize int) []byte {
	path := filepath.Join(t.TempDir(), "leases.img")
	ls, host, err := lease.Create(t.Context(), path, "demo", lease.FormatOptions{SectorSize: sectorSize, Align: ondisk.MiB}, lease.Options{}, lease.JoinOptions{HostID: 1, HostName: "h"})
	must(t, err)
	defer ls.Close()
	_, err = host.CreateHeld(t.Context(), "res1", lease.AcquireOptions{PID: 1, Command: "job"})
	must(t, err)
	_, _, err = host.Create(t.Context(), "deleted")
	must(t, errors.Join(err, host.Delete(t.Context(), "deleted")))
	host.Abandon(context.Canceled)
	return read(t, path)
}

// edited returns the content after the edits, cut short if cut is below 16.
func (s specimen) edited(cut uint8, edits []byte) []byte {
	content := slices.Clone(s.content)
	var sectors [][]byte
	for _, at := range s.records {
		sectors = append(sectors, content[at:at+ondisk.MinSector])
	}
	mutate.Apply(edits, sectors...)
	if cut < 16 {
		return content[:len(content)/16*int(cut)+int(cut)*100]
	}
	return content
}

func writeSparse(t *testing.T, content []byte) string {
	path := filepath.Join(t.TempDir(), "leases.img")
	file, err := os.Create(path)
	must(t, err)
	defer file.Close()
	// Holes are faster to write and to read.
	const piece = 32 << 10
	for at := 0; at < len(content); at += piece {
		if p := content[at:min(at+piece, len(content))]; !ondisk.Blank(p) {
			_, err := file.WriteAt(p, int64(at))
			must(t, err)
		}
	}
	must(t, file.Truncate(int64(len(content))))
	return path
}

func writer(n uint8) string {
	writers := []string{
		"acquire %r -i 2 -g 1", "acquire %r -i 1 -g 9", "acquire %r -i 3 -g 1", "release %r", "release %r --force", "write_leader %r -F @.fields",
		"acquire_id %s", "renew_id %s", "release_id %s --force", "write_leader %s -F @.fields",
		"rebuild %x", "rebuild %x --force", "update %x -e new:3M --force", "format %x --force",
	}
	return writers[int(n)%len(writers)]
}

// try runs everything that reads on a variant of the specimen, and then the
// actions that write. It returns how many steps ended in each way.
func (s specimen) try(t *testing.T, content []byte, writers ...string) map[string]int {
	path := writeSparse(t, content)
	outcomes := map[string]int{}
	mutate.Bounded(t, "browsing", mostAllocated, func() { browse(t, path, outcomes) })
	fields := path + ".fields"
	must(t, os.WriteFile(fields, []byte("timestamp 0\n"), 0o600))
	name := ondisk.DecodeLeader(s.content[s.resource:]).Name
	spell := strings.NewReplacer("@", path, "%n", name,
		"%s", "-s demo:1:"+path+":0", "%r", fmt.Sprintf("-r demo:%s:%s:%d", name, path, s.resource), "%x", "-x demo:"+path+":1M")
	for _, command := range []string{"dump @:0:16M -f 2", "next_free @", "read_leader %s", "read_leader %r", "lookup %x", "lookup %x -e %n", "lookup %x -e :4M"} {
		runBounded(t, spell.Replace(command), outcomes)
	}
	if !bytes.Equal(read(t, path), content) {
		t.Error("reading wrote to the image")
	}
	for _, command := range writers {
		runBounded(t, spell.Replace(command), outcomes)
	}
	return outcomes
}

func runBounded(t *testing.T, command string, outcomes map[string]int) {
	var stdout, stderr strings.Builder
	clock, status := new(hasty), 0
	clock.waiting = func() {
		if clock.now > longestWait {
			t.Fatalf("%s is still waiting after %v", command, clock.now)
		}
	}
	mutate.Bounded(t, command, mostAllocated, func() { status = runIn(clock, strings.Fields(command), &stdout, &stderr) })
	if status != 0 && (status != 1 || stderr.Len() == 0) {
		t.Errorf("%s: status %d, cause %q", command, status, &stderr)
	}
	if all := stdout.String() + stderr.String(); strings.ContainsFunc(all, func(r rune) bool { return unicode.IsControl(r) && r != '\n' }) {
		t.Errorf("%s printed a control character: %q", command, all)
	}
	action, _, _ := strings.Cut(command, " ")
	outcomes[fmt.Sprint(action, " ", status)]++
}

// browse does what a read-only mount does. Content may be refused, but only as what it is.
func browse(t *testing.T, path string, outcomes map[string]int) {
	ok := func(step string, err error) bool {
		for _, kind := range []error{nil, lease.ErrNotLockspace, lease.ErrDamaged, lease.ErrUnsupported, lease.ErrNotFound, lease.ErrNoValue} {
			if errors.Is(err, kind) {
				outcomes[fmt.Sprint(step, " ", kind)]++
				return err == nil
			}
		}
		t.Errorf("%s: %v", step, err)
		return false
	}
	var lockspaces []*lease.Lockspace
	if ls, err := lease.Open(path, lease.Options{ReadOnly: true}); ok("Open", err) {
		defer ls.Close()
		lockspaces = append(lockspaces, ls)
	}
	if storage, err := lease.Discover(t.Context(), lease.Sources{Paths: []string{path}}, lease.Options{ReadOnly: true}); ok("Discover", err) {
		defer storage.Close()
		lockspaces = append(lockspaces, storage.Lockspaces()...)
	}
	for _, ls := range lockspaces {
		_, err := ls.Hosts()
		ok("Hosts", err)
		resources, err := ls.Resources()
		ok("Resources", err)
		for _, r := range resources {
			if status, err := ls.Inspect(r); ok("Inspect", err) {
				outcomes["state "+string(status.State)]++
			}
			_, err := ls.Value(r)
			ok("Value", err)
		}
	}
}

func TestNoContentUpsetsTheReaders(t *testing.T) {
	all, r, seen := specimens(t), rand.New(rand.NewPCG(1, 1)), map[string]int{}
	for round := range 28 {
		s, edits := all[round%len(all)], mutate.Bytes(r, r.IntN(12)*mutate.EditSize)
		if maps.Copy(seen, s.try(t, s.edited(uint8(r.Uint32()), edits), writer(uint8(round)))); t.Failed() {
			t.Fatalf("round %d failed", round)
		}
	}
	// The edits must neither miss everything nor wreck everything.
	for _, outcome := range []string{"state exclusive", "state shared", "state damaged", "Open damaged", "lookup 0", "lookup 1", "acquire 1", "rebuild 0"} {
		if seen[outcome] == 0 {
			t.Errorf("never saw %q, only %q", outcome, slices.Sorted(maps.Keys(seen)))
		}
	}
}

// Chance seldom hits the few fields that size a read, a loop or a wait.
func TestTheLargestValueOfAFieldUpsetsNothing(t *testing.T) {
	s := specimen{content: usedImage(t, 512), resource: 3 * ondisk.MiB}
	const index, leader, dblock = ondisk.MiB, 3 * ondisk.MiB, 3*ondisk.MiB + 1024
	for field, bytesAt := range map[string][2]int{
		"a slot's generation": {40, 8}, "a slot's io_timeout": {174, 2}, "the index's sector_size": {index + 12, 4}, "max_resources": {index + 16, 4},
		"the ledger": {index + 264, 16}, "sector_size": {leader + 12, 4}, "num_hosts and max_hosts": {leader + 16, 16}, "the owner": {leader + 32, 16},
		"lver": {leader + 48, 8}, "a whole dblock": {dblock, 48}, "the length of a note": {dblock + 284, 4},
	} {
		content, at := slices.Clone(s.content), bytesAt[0]
		copy(content[at:], bytes.Repeat([]byte{0xff}, bytesAt[1]))
		mutate.Repair(content[at-at%ondisk.MinSector:])
		if s.try(t, content, "acquire_id %s", "acquire %r -i 1 -g 9", "release %r --force", "update %x -e :3M -z 1 --force"); t.Failed() {
			t.Fatalf("%s failed", field)
		}
	}
}

func FuzzImages(f *testing.F) {
	all, r := specimens(f), rand.New(rand.NewPCG(2, 2))
	for i := range all {
		f.Add(uint8(i), uint8(255), uint8(3*i), mutate.Bytes(r, 4*mutate.EditSize))
	}
	f.Fuzz(func(t *testing.T, which, cut, action uint8, edits []byte) {
		s := all[int(which)%len(all)]
		s.try(t, s.edited(cut, edits), writer(action))
	})
}
