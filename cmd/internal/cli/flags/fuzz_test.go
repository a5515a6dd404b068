package flags

import (
	"flag"
	"fmt"
	"io"
	"maps"
	"math/rand/v2"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/urfave/cli/v2"
)

func TestParsersTakeAnyText(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	for range 3000 {
		checkValues(t, anyText(r, 4, "0", "1", "2", "60", "255", "256", "4294967297", "s", "m", "h", "ms", ".", "e", "-", "+", "K", "iB", "inf", " "))
		words := []string{"--hosts ", "--hosts=4 ", "-align ", "--force ", "--force=false ", "-- ", "- ", "--help ", "--other ", "a ", "b ", " "}
		checkFlagsFirst(t, anyText(r, 6, words...))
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

var plainTime = regexp.MustCompile(`^([0-9]{1,9})([sm]?)$`)

// checkValues wants a value to be within its limits or refused by name, and the
// documented spellings to be taken.
func checkValues(t *testing.T, text string) {
	read := func(get func(*Values) int64, least, most int64) (int64, bool) {
		set := flag.NewFlagSet("", flag.ContinueOnError)
		set.String("x", "", "")
		if err := set.Set("x", text); err != nil {
			t.Fatal(err)
		}
		v := Values{Context: cli.NewContext(nil, set, nil)}
		n := get(&v)
		if v.Err == nil && (n < least || n > most) || v.Err != nil && (exit.Status(v.Err) != exit.BadUsage || !strings.Contains(v.Err.Error(), strconv.Quote(text))) {
			t.Fatalf("%q gave %d, %v", text, n, v.Err)
		}
		return n, v.Err == nil
	}
	read(func(v *Values) int64 { return v.Size("x", "a size") }, 1, 1<<31-1)
	number, isNumber := read(func(v *Values) int64 { return int64(v.Number("x", 1, 255)) }, 1, 255)
	d, isTime := read(func(v *Values) int64 { return int64(v.Seconds("x", 1, 255)) }, int64(time.Second), int64(255*time.Second))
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
		OnUsageError: OnUsageError,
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
	reordered, err := First(app, append([]string{"leasefs", "init"}, args...))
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

// anyText strings together pieces that the parsers care about.
func anyText(r *rand.Rand, most int, pieces ...string) string {
	var text strings.Builder
	for range r.IntN(most + 1) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}
