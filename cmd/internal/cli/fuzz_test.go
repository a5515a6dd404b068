package cli

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/urfave/cli/v2"
)

// anyText strings together pieces that the parsers care about.
func anyText(r *rand.Rand, most int, pieces ...string) string {
	var text strings.Builder
	for range r.IntN(most + 1) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

func TestParsersTakeAnyText(t *testing.T) {
	r, site := rand.New(rand.NewPCG(1, 1)), newFstab(t)
	for range 3000 {
		checkValues(t, anyText(r, 4, "0", "1", "2", "60", "255", "256", "4294967297", "s", "m", "h", "ms", ".", "e", "-", "+", "K", "iB", "inf", " "))
		words := []string{"--hosts ", "--hosts=4 ", "-align ", "--force ", "--force=false ", "-- ", "- ", "--help ", "--other ", "a ", "b ", " "}
		checkFlagsFirst(t, anyText(r, 6, words...))
	}
	for range 100 {
		site.check(t, anyText(r, 12, "\n", "\n", " ", "\t", "#", "/", "..", "a", `\040`, `\`, "\x00", "\xff"), anyText(r, 5, "a", " ", "\t", "\n", `\`, "040", "#", "ä", "\u00a0", "\v"))
	}
}

func FuzzValues(f *testing.F) {
	for _, text := range []string{"5", "1m30s", "4KiB"} {
		f.Add(text)
	}
	f.Fuzz(checkValues)
}

func FuzzFlagsFirst(f *testing.F) {
	f.Add("a --hosts 4 - --force -align=1M -- --b")
	f.Fuzz(checkFlagsFirst)
}

func FuzzFstab(f *testing.F) {
	site := newFstab(f)
	f.Add("# comment\nproc /proc proc defaults 0 0\n/dev/x none swap", "a b\\")
	f.Fuzz(site.check)
}

var plainTime = regexp.MustCompile(`^([0-9]{1,9})([sm]?)$`)

// checkValues wants a value to be within its limits or refused by name, and the
// documented spellings to be taken.
func checkValues(t *testing.T, text string) {
	read := func(get func(*values) int64, least, most int64) (int64, bool) {
		set := flag.NewFlagSet("", flag.ContinueOnError)
		set.String("x", "", "")
		if err := set.Set("x", text); err != nil {
			t.Fatal(err)
		}
		v := values{Context: cli.NewContext(nil, set, nil)}
		n := get(&v)
		if v.err == nil && (n < least || n > most) || v.err != nil && (exitStatus(v.err) != exitUsage || !strings.Contains(v.err.Error(), strconv.Quote(text))) {
			t.Fatalf("%q gave %d, %v", text, n, v.err)
		}
		return n, v.err == nil
	}
	read(func(v *values) int64 { return v.size("x", "a size") }, 1, 1<<31-1)
	number, isNumber := read(func(v *values) int64 { return int64(v.number("x", 1, 255)) }, 1, 255)
	d, isTime := read(func(v *values) int64 { return int64(v.seconds("x", 1, 255)) }, int64(time.Second), int64(255*time.Second))
	if isTime && d%int64(time.Second) != 0 || isNumber && (!isTime || d != number*int64(time.Second)) {
		t.Fatalf("%q is the number %d and the time %v", text, number, time.Duration(d))
	}
	if m := plainTime.FindStringSubmatch(text); m != nil {
		want, _ := strconv.ParseInt(m[1], 10, 64)
		if m[2] == "m" {
			want *= 60
		}
		if valid := want >= 1 && want <= 255; isTime != valid || valid && d != want*int64(time.Second) {
			t.Fatalf("%q gave %v, accepted: %v", text, time.Duration(d), isTime)
		}
	}
}

// parsed is a command line's meaning.
type parsed struct {
	flags    map[string]string
	operands []string
}

// parseInOrder is the reference: the standard parser, started again after each operand.
func parseInOrder(args []string) (p parsed, err error) {
	set := flag.NewFlagSet("", flag.ContinueOnError)
	set.SetOutput(io.Discard)
	set.String("hosts", "", "")
	set.String("align", "", "")
	set.Bool("force", false, "")
	for len(args) > 0 && args[0] != "--" && err == nil {
		word := 1
		if name := strings.TrimLeft(args[0], "-"); name != args[0] && (name == "hosts" || name == "align") {
			word = min(2, len(args))
		}
		err = set.Parse(args[:word])
		p.operands, args = append(p.operands, set.Args()...), args[word:]
	}
	p.operands, p.flags = append(p.operands, args[min(1, len(args)):]...), map[string]string{}
	set.Visit(func(f *flag.Flag) { p.flags[f.Name] = f.Value.String() })
	return p, err
}

// checkFlagsFirst wants flags to mean the same wherever they stand.
func checkFlagsFirst(t *testing.T, line string) {
	args := strings.Split(line, " ")
	var got *parsed
	app := &cli.App{Writer: io.Discard, ErrWriter: io.Discard, ExitErrHandler: func(*cli.Context, error) {}, Commands: []*cli.Command{{
		Name: "init", HideHelpCommand: true,
		Flags:        []cli.Flag{&cli.StringFlag{Name: "hosts"}, &cli.StringFlag{Name: "align"}, &cli.BoolFlag{Name: "force"}},
		OnUsageError: onUsageError,
		Action: func(c *cli.Context) error {
			got = &parsed{map[string]string{}, c.Args().Slice()}
			for _, name := range []string{"hosts", "align", "force"} {
				if c.IsSet(name) {
					got.flags[name] = fmt.Sprint(c.Value(name))
				}
			}
			return nil
		},
	}}}
	reordered, err := flagsFirst(app, append([]string{"leasefs", "init"}, args...))
	if err == nil {
		err = app.Run(reordered)
	}
	want, wantErr := parseInOrder(args)
	switch {
	case wantErr == flag.ErrHelp: // whether it also runs is the library's business
	case wantErr != nil && got != nil:
		t.Fatalf("%q ran as %+v, despite %v", args, *got, wantErr)
	case wantErr == nil && (got == nil || !maps.Equal(got.flags, want.flags) || !slices.Equal(got.operands, want.operands)):
		t.Fatalf("%q ran as %+v, %v; want %+v", args, got, err, want)
	}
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
