// Package plain prints text from a disk or a user so that it cannot steer a terminal,
// start a line, or break a format that needs UTF-8.
package plain

import (
	"encoding/hex"
	"fmt"
	"os"
	"regexp"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Text spells control characters, backslashes and bytes that are not UTF-8 as
// \xNN, so that no two texts come out alike.
func Text(s string) string { return Message(strings.ReplaceAll(s, `\`, `\x5c`)) }

// Message is Text for what has been quoted or escaped in part: it leaves backslashes alone.
func Message(s string) string {
	var out strings.Builder
	for len(s) > 0 {
		r, size := utf8.DecodeRuneInString(s)
		if r == utf8.RuneError && size == 1 || unicode.In(r, unicode.Cc, unicode.Bidi_Control, unicode.Zl, unicode.Zp) {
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

// Original undoes Text.
func Original(text string) string {
	return escape.ReplaceAllStringFunc(text, func(spelt string) string {
		b, _ := hex.DecodeString(spelt[2:])
		return string(b)
	})
}

var escape = regexp.MustCompile(`\\x[0-9a-f]{2}`)

// Say tells the user something that is not the command's result. Any path in it
// may have come from a directory that others write.
func Say(message string) { fmt.Fprintln(os.Stderr, "leasefs:", Message(message)) }
