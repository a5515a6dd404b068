package direct

import (
	"errors"
	"fmt"
	"io"
	"math/big"
	"math/rand/v2"
	"reflect"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/leasefs/leasefs/lease"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Nothing here runs an action: a made-up path could be anyone's file.

// anyText strings together pieces that the parsers care about.
func anyText(r *rand.Rand, pieces ...string) string {
	var text strings.Builder
	for range r.IntN(12) {
		text.WriteString(pieces[r.IntN(len(pieces))])
	}
	return text.String()
}

func TestParsersTakeAnyText(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 1))
	resources := 0
	for range 5000 {
		checkSize(t, anyText(r, "", "", "", "", "0", "1", "9", "4194303", "K", "m", "G", "T", "iB", "i", "B", "-", "+", " ", "\u212a"))
		text := anyText(r, ":", ":", ":0", ":1M", ":f:0", ":g:512", "a", `\`, `\:`, ":SH", ":7", "\x00", "\xff", strings.Repeat("n", 24))
		checkAreaStrings(t, text)
		if _, err := ParseResource(text); err == nil && strings.Count(text, ":") > 4 {
			resources++
		}
		checkOptions(t, uint8(r.Uint32()), anyText(r, "-s ", "-r ", "-Z ", "-A ", "-o ", "-i ", "-g ", "-D ", "--force ", "- ", "4096 ", "2M ", "1 ", "-1 ", "x ", " "))
		checkChanges(t, anyText(r, "lver ", "flags ", "space_name ", "extra1 ", "0x", "10", "\n", "\n", " ", `\x00`, `\x0a`, "\x1b", strings.Repeat("9", 24)))
	}
	if resources < 50 {
		t.Errorf("only %d of the longer texts were resources", resources)
	}
}

func FuzzSize(f *testing.F) {
	f.Add("4194303TiB")
	f.Fuzz(checkSize)
}

func FuzzAreaStrings(f *testing.F) {
	f.Add(`ls:r\::a:1M:b\:c:512:SH`)
	f.Add("ls:1:f:0")
	f.Fuzz(checkAreaStrings)
}

func FuzzOptions(f *testing.F) {
	f.Add(uint8(9), "-r ls:r:f:0 -i 1 -g 2 -o 3 -Z 4096 -A 2M --force -D")
	f.Fuzz(checkOptions)
}

func FuzzFieldsFile(f *testing.F) {
	f.Add("read_leader done 0\nflags 0x10\nlver 7\nresource_name a\\x0a b\nspace_name \n")
	f.Fuzz(checkChanges)
}

// accepted also checks that a refusal is of a kind that the commands know.
func accepted(t *testing.T, err error) bool {
	t.Helper()
	if err != nil && !errors.Is(err, lease.ErrInvalid) && !errors.Is(err, lease.ErrTooLong) {
		t.Fatalf("refused with %v", err)
	}
	return err == nil
}

var sizePattern = regexp.MustCompile(`^([0-9]+)(?:([KMGTkmgt])(?:[iI][bB])?)?$`)

// checkSize compares ParseSize with arithmetic that cannot overflow.
func checkSize(t *testing.T, text string) {
	want, m := new(big.Int), sizePattern.FindStringSubmatch(text)
	if m != nil {
		want.SetString(m[1], 10)
		want.Lsh(want, 10*uint(strings.Index(" KMGT", strings.ToUpper(m[2]))))
	}
	got, err := ParseSize(text)
	if valid := m != nil && want.BitLen() <= 62; accepted(t, err) != valid || valid && got != want.Int64() {
		t.Fatalf("%q: got %d, %v; want %v", text, got, err, want)
	}
}

// checkAreaStrings wants whatever is accepted to be within the limits, and to
// mean the same when it is spelled out again.
func checkAreaStrings(t *testing.T, text string) {
	escape := func(s string) string { return strings.ReplaceAll(s, ":", `\:`) }
	spell := func(p Place) string {
		if p.Path == "" || p.Offset < 0 || p.Offset >= 1<<62 {
			t.Fatalf("%q has the place %+v", text, p)
		}
		if strings.HasSuffix(p.Path, `\`) {
			return escape(p.Path) // no colon can follow
		}
		return fmt.Sprintf("%s:%d", escape(p.Path), p.Offset)
	}
	fits := func(name string) string {
		if len(name) > ondisk.NameSize || strings.Contains(name, "\x00") {
			t.Fatalf("%q has the name %q", text, name)
		}
		return name
	}
	if ls, err := ParseLockspace(text); accepted(t, err) {
		if again, err := ParseLockspace(fmt.Sprintf("%s:%d:%s", fits(ls.Name), ls.HostID, spell(ls.Place))); again != ls || ls.HostID < 0 {
			t.Fatalf("%q is %+v, and then %+v, %v", text, ls, again, err)
		}
	}
	if r, err := ParseResource(text); accepted(t, err) {
		fields := []string{escape(fits(r.Lockspace)), escape(fits(r.Name))}
		for _, p := range r.Disks {
			fields = append(fields, spell(p))
		}
		if r.Shared {
			fields = append(fields, "SH")
		}
		if r.HasLver {
			fields = append(fields, fmt.Sprint(r.Lver))
		}
		if again, err := ParseResource(strings.Join(fields, ":")); !reflect.DeepEqual(again, r) || len(r.Disks) > 4 {
			t.Fatalf("%q is %+v, and then %+v, %v", text, r, again, err)
		}
	}
	if name, p, err := parseIndex(text); accepted(t, err) {
		if name2, p2, err := parseIndex(fits(name) + ":" + spell(p)); name2 != name || p2 != p {
			t.Fatalf("%q is %q at %+v, and then %q at %+v, %v", text, name, p, name2, p2, err)
		}
	}
	if name, offset, err := parseEntry(text); accepted(t, err) && fits(name) != "" {
		if name2, offset2, err := parseEntry(spell(Place{name, offset})); name2 != name || offset2 != offset {
			t.Fatalf("%q is %q at %d, and then %q at %d, %v", text, name, offset, name2, offset2, err)
		}
	}
	if p, size, err := parseRange(text); accepted(t, err) {
		if p2, _, err := parseRange(spell(p)); p2 != p || p.Offset+size < p.Offset {
			t.Fatalf("%q is %d bytes at %+v, and then at %+v, %v", text, size, p, p2, err)
		}
	}
}

func checkOptions(t *testing.T, which uint8, line string) {
	a, args := actions()[int(which)%len(actions())], strings.Split(strings.TrimSuffix(line, " "), " ")
	o, err := parseOptions(args, a)
	if !accepted(t, err) {
		return
	}
	if o.force && !(a.forcible && slices.Contains(args, "--force")) || o.operand != "" && !a.operand {
		t.Fatalf("%s %q gave %+v", a.name, args, o)
	}
	for option, value := range o.values {
		if value == "" || !strings.Contains(a.letters+anyAction, option[1:]) || !strings.Contains(line, option+" "+value) {
			t.Fatalf("%s %q gave %s the value %q", a.name, args, option, value)
		}
	}
	if g, err := o.geometry(); err == nil && (g != ondisk.Geometry{}) && !slices.Contains([]int{250, 500, 1000, 2000}, g.MaxHosts()) {
		t.Fatalf("%q gave geometry %v", args, g)
	}
	if timeout, err := o.timeout(); accepted(t, err) && (timeout.Seconds() < 1 || timeout.Seconds() > 255) {
		t.Fatalf("%q gave T = %v", args, timeout)
	}
	if owner, err := o.owner(); accepted(t, err) && (owner.Host >= 1<<31 || owner.Generation >= 1<<63) {
		t.Fatalf("%q gave %+v", args, owner)
	}
}

// checkChanges wants any record that write_leader accepts to be stored as it is shown.
func checkChanges(t *testing.T, text string) {
	c := &call{out: io.Discard}
	l, err := changed(ondisk.Leader{}, c.parseChanges(text))
	if !accepted(t, err) {
		return
	}
	sector := make([]byte, ondisk.MinSector)
	l.Encode(sector)
	stored := ondisk.DecodeLeader(sector)
	if l.Checksum = stored.Checksum; !slices.Equal(c.fields(stored), c.fields(l)) {
		t.Fatalf("%q gave %+v, stored as %+v", text, l, stored)
	}
	if strings.TrimSpace(l.Name) != l.Name || strings.TrimSpace(l.Lockspace) != l.Lockspace {
		return // blanks around a value are dropped, as in sanlock
	}
	c.show(stored)
	again, err := changed(ondisk.Leader{Checksum: l.Checksum}, c.parseChanges(c.result.String()))
	if err != nil || !slices.Equal(c.fields(again), c.fields(l)) {
		t.Fatalf("%q reads back as %+v, %v", c.result.String(), again, err)
	}
}
