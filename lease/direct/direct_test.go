package direct

import (
	"bytes"
	"compress/gzip"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strconv"
	"strings"
	"testing"

	"github.com/google/go-cmp/cmp"
)

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func read(t testing.TB, path string) []byte {
	content, err := os.ReadFile(path)
	must(t, err)
	return content
}

func image(t testing.TB, name string) []byte {
	packed, err := gzip.NewReader(bytes.NewReader(read(t, "../testdata/"+name+".img.gz")))
	must(t, err)
	content, err := io.ReadAll(packed)
	must(t, err)
	return content
}

// with moves to a directory where leases.img has that content.
func with(t *testing.T, content []byte) {
	t.Chdir(t.TempDir())
	must(t, os.WriteFile("leases.img", content, 0o600))
}

func direct(command string) (stdout, stderr string, status int) {
	var out, errs strings.Builder
	status = Run(strings.Fields(command), &out, &errs)
	return out.String(), errs.String(), status
}

func TestOutputIsSanlocks(t *testing.T) {
	captures, _ := filepath.Glob("../testdata/*.txt")
	block, compared := regexp.MustCompile(`(?s)\$ sanlock direct ((?:read_leader|dump) [^\n]*)\n(.*?)\[exit (\d)\]`), 0
	for _, path := range captures {
		name := strings.TrimSuffix(filepath.Base(path), ".txt")
		t.Run(name, func(t *testing.T) {
			text := string(read(t, path))
			if _, ours, ok := strings.Cut(text, "# sanlock 3.8.5"); ok {
				text = ours
			}
			with(t, image(t, name))
			for _, m := range block.FindAllStringSubmatch(text, -1) {
				got, cause, status := direct(m[1])
				if diff := cmp.Diff(m[2], got); diff != "" || strconv.Itoa(status) != m[3] || (cause == "") != (status == 0) {
					t.Errorf("%s: status %d, cause %q\n%s", m[1], status, cause, diff)
				}
				compared++
			}
		})
	}
	if compared < 50 {
		t.Errorf("compared only %d commands", compared)
	}
}

func TestInitReproducesSanlocksImages(t *testing.T) {
	const ls, r = "init -s demo:0:leases.img:0", "init -r demo:res1:leases.img:1048576"
	for name, commands := range map[string][]string{
		"lockspace-512-1m":       {ls + " -Z 512 -A 1M"},
		"lockspace-4096-1m":      {ls + " -Z 4096 -A 1M"},
		"lockspace-4096-8m":      {ls + " -Z 4096 -A 8M"},
		"resource-fresh":         {ls + " -o 1 -Z 512 -A 1M", r + " -z 0 -n 9999 -Z 512 -A 1M"},
		"resource-fresh-4096-1m": {ls + " -o 1 -Z 4096 -A 1M", r + " -Z 4096 -A 1M"},
		"resource-num-hosts-8":   {ls + " -o 1 -Z 512 -A 1M", r + " -n 8 -Z 512 -A 1M"},
	} {
		t.Run(name, func(t *testing.T) {
			want := image(t, name)
			with(t, bytes.Repeat([]byte{0xa5}, len(want)))
			for _, command := range commands {
				if out, cause, status := direct(command); out != "init done 0\n" || status != 0 {
					t.Fatalf("%s: %s%s", command, out, cause)
				}
			}
			if !bytes.Equal(read(t, "leases.img"), want) {
				t.Error("the image differs")
			}
		})
	}
}

func TestFailuresHaveACodeAndACauseAndWriteNothing(t *testing.T) {
	before := image(t, "v5-fresh")
	with(t, before)
	for command, want := range map[string][2]string{
		"init":                                                    {"init done -22", "either -s"},
		"init -s demo:0:missing:0":                                {"init done -19", "no such file"},
		"init -r demo:r:missing:0":                                {"init done -2", "no such file"},
		"init -s demo:0:leases.img:0":                             {"init done -224", "version is 5"},
		"init -r demo:r:leases.img:1M":                            {"init done -224", "version is 7"},
		"init -r demo:r:leases.img:2M -Z 4096":                    {"init done -1", "go together"},
		"init -r demo:r:leases.img:2M -Z 512 -A 2M":               {"Invalid sector_size/align_size combination (512/2097152)", "512/2M"},
		"init -r demo:r:leases.img:512":                           {"init done -22", "multiple of the align size"},
		"init -r demo:r:leases.img:2Mx":                           {"init done -22", `"2Mx"`},
		"init -r demo:r:leases.img:99999999T":                     {"init done -22", "not a size"},
		"init -s demo:0:leases.img:2M -o 256":                     {"init done -22", "up to 255"},
		"init -r demo:" + strings.Repeat("n", 49) + ":leases.img": {"init done -22", "49 bytes; the limit is 48"},
		"read_leader -s demo:0:leases.img:0":                      {"read_leader done -22", "host ID 0"},
		"read_leader -s demo:2001:leases.img:0":                   {"read_leader done -223", "magic"},
		"read_leader -r demo:r:leases.img:1G":                     {"read_leader done -90", "offset 1073741824"},
		"read_leader -r demo:r:leases.img:0 -q":                   {"read_leader done -22", `"-q"`},
		"dump missing":                                            {"Device missing not found.", "no such file"},
		"dump leases.img:2M":                                      {"Cannot find sector_size and align_size, set with -A and -Z.", "geometry"},
	} {
		out, cause, status := direct(command)
		if !strings.HasPrefix(out, want[0]+"\n") || !strings.Contains(cause, want[1]) || status != 1 {
			t.Errorf("%s: got %.30q, %q, status %d; want %q", command, out, cause, status, want)
		}
	}
	if !bytes.Equal(read(t, "leases.img"), before) {
		t.Error("the image was written")
	}
}

func TestNamesAreEscapedBothWays(t *testing.T) {
	with(t, nil)
	must(t, os.Rename("leases.img", "a:b"))
	const resource = "demo:x\\:\x1by:a\\:b:8m"
	direct("init -z 1 -r " + resource)
	if out, _, _ := direct("read_leader -r " + resource + ":SH"); !strings.Contains(out, "done -223\nmagic 0x11282016") || !strings.Contains(out, `resource_name x:\x1by`) {
		t.Errorf("got\n%s", out)
	}
}
