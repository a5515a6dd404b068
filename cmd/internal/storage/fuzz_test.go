package storage

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// anyText strings together pieces that the parsers care about.
func anyText(r *rand.Rand, most int, pieces ...string) string {
	var text strings.Builder
	for range r.IntN(most + 1) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

func TestFstabMayHoldAnyText(t *testing.T) {
	r, site := rand.New(rand.NewPCG(1, 1)), newFstab(t)
	for range 100 {
		site.check(t, anyText(r, 12, "\n", "\n", " ", "\t", "#", "/", "..", "a", `\040`, `\`, "\x00", "\xff"), anyText(r, 5, "a", " ", "\t", "\n", `\`, "040", "#", "ä", "\u00a0", "\v"))
	}
}

func FuzzFstab(f *testing.F) {
	site := newFstab(f)
	f.Add("# comment\nproc /proc proc defaults 0 0\n/dev/x none swap", "a b\\")
	f.Fuzz(site.check)
}

// fstab is a directory with an fstab that is in force.
type fstab struct{ dir string }

func newFstab(t testing.TB) fstab {
	dir, err := filepath.EvalSymlinks(t.TempDir())
	if err != nil {
		t.Fatal(err)
	}
	t.Setenv("LIBMOUNT_FSTAB", filepath.Join(dir, "fstab"))
	return fstab{dir}
}

// check wants a share that is not mounted to be found, whatever its name and the other lines.
func (f fstab) check(t *testing.T, others, name string) {
	share := filepath.Join(f.dir, "share-"+strings.ReplaceAll(name, "/", "_"))
	if os.Mkdir(share, 0o700) != nil {
		return // no directory can have that name
	}
	defer os.Remove(share)
	find := func(content string) string {
		if err := os.WriteFile(filepath.Join(f.dir, "fstab"), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
		found, err := unmountedShare(share)
		if err != nil || found != "" && !within(share, found) {
			t.Fatalf("%q gave %q, %v", content, found, err)
		}
		return found
	}
	line := "server:/export " + strings.NewReplacer(" ", `\040`, "\t", `\011`, "\n", `\012`, `\`, `\134`).Replace(share) + "\tnfs defaults 0 0\n"
	if find(others+"\n"+line) == "" {
		t.Fatalf("missed %q", line)
	}
	if with, without := find(others+"\n #"+line), find(others); with != without {
		t.Fatalf("the comment %q changed %q to %q", line, without, with)
	}
}
