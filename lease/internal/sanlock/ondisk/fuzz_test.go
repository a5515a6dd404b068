package ondisk

import (
	"bytes"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"unicode"

	"github.com/leasefs/leasefs/lease/internal/mutate"
)

// decoder is a kind of record, and what holds for it whatever a sector contains.
type decoder struct {
	sample func(*rand.Rand) []byte // a sound sector, with any values
	check  func(t *testing.T, sector []byte)
}

func decoders() map[string]decoder {
	return map[string]decoder{
		"leader":   {func(r *rand.Rand) []byte { return encoded(anyLeader(r, ResourceMagic, resourceVersion).Encode) }, checkLeader},
		"slot":     {func(r *rand.Rand) []byte { return encoded(anySlot(r).Encode) }, checkSlot},
		"settings": {func(r *rand.Rand) []byte { return encoded(anySettings(r).Encode) }, checkSettings},
		"block":    {func(r *rand.Rand) []byte { return encoded(anyBlock(r).Encode) }, checkBlock},
		"request":  {func(r *rand.Rand) []byte { return encoded(anyRequest(r).Encode) }, checkRequest},
		"index":    {func(r *rand.Rand) []byte { return encoded(anyHeader(r).Encode, anyLedger(r).Encode) }, checkIndex},
		"entry":    {func(r *rand.Rand) []byte { return encoded(anyEntry(r).Encode) }, checkEntry},
	}
}

// try shows the decoder a sector that begins with raw, after the edits.
func (d decoder) try(t *testing.T, raw, edits []byte) {
	sector := make([]byte, MinSector)
	copy(sector, raw)
	mutate.Apply(edits, sector)
	before := slices.Clone(sector)
	// The limit is loose, since a fuzzer allocates beside us. No field may reach it.
	mutate.Bounded(t, "decoding", 4*MiB, func() { d.check(t, sector) })
	if !bytes.Equal(sector, before) {
		t.Error("decoding changed the sector")
	}
	if t.Failed() {
		t.Fatalf("the sector was %x", before)
	}
}

func TestDecodersTakeAnySector(t *testing.T) {
	for name, d := range decoders() {
		t.Run(name, func(t *testing.T) {
			r := rand.New(rand.NewPCG(1, 1))
			for round := range 600 {
				raw := d.sample(r)
				if round%4 == 0 {
					raw = mutate.Bytes(r, MinSector)
				}
				d.try(t, raw, mutate.Bytes(r, r.IntN(5)*mutate.EditSize))
			}
		})
	}
}

func fuzzDecoder(f *testing.F, name string) {
	d, r := decoders()[name], rand.New(rand.NewPCG(2, 2))
	f.Add(d.sample(r), mutate.Bytes(r, mutate.EditSize))
	f.Fuzz(d.try)
}

func FuzzLeader(f *testing.F)   { fuzzDecoder(f, "leader") }
func FuzzSlot(f *testing.F)     { fuzzDecoder(f, "slot") }
func FuzzSettings(f *testing.F) { fuzzDecoder(f, "settings") }
func FuzzBlock(f *testing.F)    { fuzzDecoder(f, "block") }
func FuzzRequest(f *testing.F)  { fuzzDecoder(f, "request") }
func FuzzIndex(f *testing.F)    { fuzzDecoder(f, "index") }
func FuzzEntry(f *testing.F)    { fuzzDecoder(f, "entry") }

func encoded(encoders ...func([]byte)) []byte {
	sector := make([]byte, MinSector)
	for _, encode := range encoders {
		encode(sector)
	}
	return sector
}

// checkRewrite decodes and encodes. That must keep the byte ranges given as
// from and to, and doing it again must change nothing.
func checkRewrite(t *testing.T, sector []byte, rewrite func(sector []byte) []byte, kept ...[2]int) {
	once := rewrite(sector)
	for _, r := range kept {
		if got, want := once[r[0]:r[1]], sector[r[0]:r[1]]; !bytes.Equal(got, want) {
			t.Errorf("bytes %v became %x, from %x", r, got, want)
		}
	}
	if twice := rewrite(once); !bytes.Equal(once, twice) {
		t.Errorf("one rewrite gives\n%x, and two\n%x", once, twice)
	}
}

func checkLeader(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte { return encoded(DecodeLeader(s).Encode) }, [2]int{0, 56}, [2]int{152, 168}, [2]int{172, 200})
	l := DecodeLeader(sector)
	if l.CheckResource(l.Lockspace, l.Name) == nil {
		g, err := l.Geometry()
		if err != nil || !l.Intact() || l.Version>>16 != 6 || l.NumHosts < 1 || l.NumHosts > l.MaxHosts || l.MaxHosts > 2000 ||
			g.Sectors(HeadSectors(int(l.NumHosts))) > g.Align {
			t.Errorf("accepted %+v", l)
		}
	}
	for _, fields := range []func(Leader) []Field{Leader.ResourceFields, Leader.SlotFields} {
		copied := Leader{Checksum: l.Checksum}
		for _, f := range fields(l) {
			if err := copied.Set(f); err != nil {
				t.Error(err)
			}
		}
		if !slices.Equal(fields(copied), fields(l)) {
			t.Errorf("setting the fields %q gave %q", fields(l), fields(copied))
		}
	}
}

func checkSlot(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte { return encoded(DecodeSlot(s).Encode) }, [2]int{0, 56}, [2]int{172, 200})
	s := DecodeSlot(sector)
	if _, err := s.Geometry(); s.CheckSlot(s.Lockspace) == nil && (err != nil || !s.Intact() || s.Version>>16 != 3 || s.Flags&^0xF0 != 0) {
		t.Errorf("accepted %+v", s)
	}
	if s.Garbled && s.FenceTimeout != 0 {
		t.Errorf("believed the W of %+v", s)
	}
	bitmap := make([]byte, 256)
	for _, host := range SlotBitmap(sector) {
		bitmap[(host-1)/8] |= 1 << ((host - 1) % 8)
	}
	if !bytes.Equal(bitmap, sector[256:]) {
		t.Errorf("the bitmap reads as %v", SlotBitmap(sector))
	}
}

func checkSettings(t *testing.T, sector []byte) {
	g := Geometry{MaxSector, MiB}
	s, usable := DecodeSettings(sector, g)
	if !usable {
		if s != (Settings{}) {
			t.Errorf("unusable, and yet %+v", s)
		}
		return
	}
	if s.Hosts < 1 || s.Hosts > 250 || s.IOTimeout < 1 || s.IOTimeout > 255 {
		t.Errorf("accepted %+v", s)
	}
	checkRewrite(t, sector, func(b []byte) []byte {
		s, _ := DecodeSettings(b, g)
		return encoded(s.Encode)
	}, [2]int{256, 286})
}

func checkBlock(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte {
		b, _ := DecodeBlock(s)
		return encoded(b.Encode)
	}, [2]int{0, 48})
	b, intact := DecodeBlock(sector)
	if len(b.Tag.Note) > MaxNote || len(b.Tag.Command) > MaxCommand {
		t.Errorf("the tag is %+v", b.Tag)
	}
	if intact && b.Mbal|b.Bal|b.Lver|b.Value.Owner.Host != 0 && !bytes.Equal(encoded(b.Encode)[48:52], sector[48:52]) {
		t.Errorf("accepted %+v", b)
	}
}

func checkRequest(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte { return encoded(DecodeRequest(s).Encode) }, [2]int{8, 20})
	if IsRequest(sector) != (string(sector[:4]) == "\x11\x20\x29\x08" && string(sector[6:8]) == "\x01\x00") {
		t.Errorf("taken for a request: %v", IsRequest(sector))
	}
}

func checkIndex(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte { return encoded(DecodeIndexHeader(s).Encode) }, [2]int{0, 20}, [2]int{24, 32})
	h := DecodeIndexHeader(sector)
	if g, err := h.Geometry(); err == nil {
		entries, err := h.Check(g, h.Lockspace, int64(h.Offset))
		if err == nil && (entries < 1 || g.Sectors(1)+int64(entries)*EntrySize > g.Align || h.Version>>16 != 1) {
			t.Errorf("accepted %+v, with %d entries", h, entries)
		}
	}
	if _, found := DecodeLedger(sector); found {
		checkRewrite(t, sector, func(s []byte) []byte {
			l, _ := DecodeLedger(s)
			rewritten := slices.Clone(s)
			l.Encode(rewritten)
			return rewritten
		}, [2]int{0, 280})
	}
}

func checkEntry(t *testing.T, sector []byte) {
	checkRewrite(t, sector, func(s []byte) []byte {
		rewritten := slices.Clone(s)
		DecodeEntry(s[:EntrySize:EntrySize]).Encode(rewritten)
		return rewritten
	}, [2]int{0, 8}, [2]int{EntrySize, MinSector})
}

func checkPrintable(t *testing.T, text string) {
	shown := Printable(text)
	if strings.ContainsFunc(shown, unicode.IsControl) || len(shown) > 4*len(text) || FromPrintable(shown) != text {
		t.Fatalf("%q is shown as %q, and read back as %q", text, shown, FromPrintable(shown))
	}
	if read := FromPrintable(text); len(read) > len(text) {
		t.Fatalf("%q is read as %q", text, read)
	}
}

func TestAnyTextIsPrintableAndComesBack(t *testing.T) {
	r := rand.New(rand.NewPCG(3, 3))
	for range 5000 {
		checkPrintable(t, string(mutate.Bytes(r, r.IntN(6)))+[]string{"", `\`, `\x`, `\x4`, `\x41`, "\u009b"}[r.IntN(6)])
	}
}

func FuzzPrintable(f *testing.F) {
	f.Add("a\\x0a\n\u009b\xff")
	f.Fuzz(checkPrintable)
}
