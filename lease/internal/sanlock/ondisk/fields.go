package ondisk

import (
	"encoding/hex"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// Field is one line of a record, as "sanlock direct read_leader" prints it.
type Field = format.Field

// ResourceFields lists the record as a resource's leader.
func (l Leader) ResourceFields() []Field {
	return l.fields("write_id", "write_generation", "write_timestamp")
}

// SlotFields lists the record as a host's slot.
func (l Leader) SlotFields() []Field { return l.fields("extra1", "extra2", "extra3") }

func (l Leader) fields(extra1, extra2, extra3 string) []Field {
	hex := func(v uint32) string { return fmt.Sprintf("%#x", v) }
	return []Field{
		{Label: "magic", Value: hex(l.Magic)},
		{Label: "version", Value: hex(l.Version)},
		{Label: "flags", Value: hex(l.Flags)},
		{Label: "sector_size", Value: fmt.Sprint(l.SectorSize)},
		{Label: "num_hosts", Value: fmt.Sprint(l.NumHosts)},
		{Label: "max_hosts", Value: fmt.Sprint(l.MaxHosts)},
		{Label: "owner_id", Value: fmt.Sprint(l.Owner.Host)},
		{Label: "owner_generation", Value: fmt.Sprint(l.Owner.Generation)},
		{Label: "lver", Value: fmt.Sprint(l.Lver)},
		{Label: "space_name", Value: l.Lockspace},
		{Label: "resource_name", Value: l.Name},
		{Label: "timestamp", Value: fmt.Sprint(l.Timestamp)},
		{Label: "checksum", Value: hex(l.Checksum)},
		{Label: "io_timeout", Value: fmt.Sprint(l.IOTimeout)},
		{Label: extra1, Value: fmt.Sprint(l.Writer.Host)},
		{Label: extra2, Value: fmt.Sprint(l.Writer.Generation)},
		{Label: extra3, Value: fmt.Sprint(l.WriteTimestamp)},
	}
}

// Set changes one field to a value in the form that SlotFields and ResourceFields give.
func (l *Leader) Set(f Field) error {
	switch f.Label {
	case "magic":
		return setHex(&l.Magic, f)
	case "version":
		return setHex(&l.Version, f)
	case "flags":
		return setHex(&l.Flags, f)
	case "sector_size":
		return setDecimal(&l.SectorSize, f)
	case "num_hosts":
		return setDecimal(&l.NumHosts, f)
	case "max_hosts":
		return setDecimal(&l.MaxHosts, f)
	case "owner_id":
		return setDecimal(&l.Owner.Host, f)
	case "owner_generation":
		return setDecimal(&l.Owner.Generation, f)
	case "lver":
		return setDecimal(&l.Lver, f)
	case "space_name":
		return setName(&l.Lockspace, f)
	case "resource_name":
		return setName(&l.Name, f)
	case "timestamp":
		return setDecimal(&l.Timestamp, f)
	case "checksum":
		return nil // Encode computes it
	case "io_timeout":
		return setDecimal(&l.IOTimeout, f)
	case "write_id", "extra1":
		return setDecimal(&l.Writer.Host, f)
	case "write_generation", "extra2":
		return setDecimal(&l.Writer.Generation, f)
	case "write_timestamp", "extra3":
		return setDecimal(&l.WriteTimestamp, f)
	}
	return fmt.Errorf("%w: a leader has no field %q", errs.ErrInvalid, f.Label)
}

// ClearUnused zeroes the fields that have no label, and so cannot be Set.
func (l *Leader) ClearUnused() { l.unused1, l.unused2 = 0, 0 }

func setHex(to *uint32, f Field) error {
	digits, prefixed := strings.CutPrefix(f.Value, "0x")
	n, err := strconv.ParseUint(digits, 16, 32)
	if !prefixed || err != nil {
		return fmt.Errorf("%w: %s is %q; use 0x and up to 8 hexadecimal digits", errs.ErrInvalid, f.Label, f.Value)
	}
	*to = uint32(n)
	return nil
}

func setDecimal[N uint16 | uint32 | uint64](to *N, f Field) error {
	n, err := strconv.ParseUint(f.Value, 10, 64)
	if most := ^N(0); err != nil || n > uint64(most) {
		return fmt.Errorf("%w: %s is %q; use a number up to %d", errs.ErrInvalid, f.Label, f.Value, most)
	}
	*to = N(n)
	return nil
}

func setName(to *string, f Field) error {
	if len(f.Value) > NameSize || strings.Contains(f.Value, "\x00") {
		return fmt.Errorf("%w: %s is %q; use up to %d bytes, with no NUL", errs.ErrInvalid, f.Label, f.Value, NameSize)
	}
	*to = f.Value
	return nil
}

// Printable spells control characters and backslashes as \xNN, so that text
// from a disk can neither start a line nor steer a terminal.
func Printable(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if size == 1 {
			r = rune(s[0]) // a stray byte may be an 8-bit control
		}
		if r == '\\' || unicode.IsControl(r) {
			for i := range size {
				fmt.Fprintf(&out, `\x%02x`, s[i])
			}
		} else {
			out.WriteString(s[:size])
		}
		s = s[size:]
	}
	return out.String()
}

// FromPrintable undoes Printable. A backslash that begins no \xNN stands for itself.
func FromPrintable(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		if len(s) >= 4 && strings.HasPrefix(s, `\x`) {
			if b, err := hex.DecodeString(s[2:4]); err == nil {
				out.Write(b)
				s = s[4:]
				continue
			}
		}
		out.WriteByte(s[0])
		s = s[1:]
	}
	return out.String()
}
