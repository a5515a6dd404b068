package ondisk

import (
	"encoding/hex"
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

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
