package tree

import (
	"fmt"
	"net/url"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/leasefs/leasefs/lease"
)

// A name on disk that cannot be a file's is shown percent-escaped. So is one that
// reads as the escaped form of such a name, and no other, so that each name has
// one spelling and each spelling one name:
//
//	a/b    is shown as  a%2Fb
//	a%2Fb               a%252Fb
//	100%                100%
//	a%20b               a%20b

// FileName returns the spelling of a name from the disk.
func FileName(name string) string {
	if !needsEscape(name) {
		return name
	}
	return escape(name)
}

// DiskName returns the name that a file name spells. The file name must be legal.
func DiskName(file string) string {
	if name, ok := unescape(file); ok {
		return name
	}
	return file
}

// IsLegal reports whether a file name can stand for a resource or a lockspace.
func IsLegal(file string) bool {
	return file != "" && file[0] != '.' && !strings.ContainsFunc(file, unfit)
}

// CheckLegal is IsLegal, with the reason.
func CheckLegal(file string) error {
	if !IsLegal(file) {
		return fmt.Errorf("%w: %q begins with a dot or has a control character", lease.ErrInvalid, file)
	}
	return nil
}

func unfit(r rune) bool { return r == '/' || unicode.IsControl(r) }

func needsEscape(name string) bool {
	_, isSpelling := unescape(name)
	return isSpelling || !IsLegal(name)
}

// unescape reports whether file is how some other name is shown, and which.
func unescape(file string) (string, bool) {
	name, err := url.PathUnescape(file)
	return name, err == nil && name != file && !strings.Contains(name, "\x00") && escape(name) == file && needsEscape(name)
}

func escape(name string) string {
	return spell(name, "%%%02X", func(at int, c string) bool { return strings.ContainsFunc(c, unfit) || c == "%" || c == "." && at == 0 })
}

// Label spells a file name in printable UTF-8, and keeps names distinct.
func Label(file string) string {
	return spell(lease.Printable(file), `\x%02x`, func(_ int, c string) bool { return !utf8.ValidString(c) })
}

// spell writes each byte of the chosen characters in the format.
func spell(name, format string, chosen func(at int, c string) bool) string {
	var out strings.Builder
	for at := 0; at < len(name); {
		_, size := utf8.DecodeRuneInString(name[at:])
		if c := name[at : at+size]; chosen(at, c) {
			for i := range size {
				fmt.Fprintf(&out, format, c[i])
			}
		} else {
			out.WriteString(c)
		}
		at += size
	}
	return out.String()
}
