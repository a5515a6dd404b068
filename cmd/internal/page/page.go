// Package page reads the "label value" lines of the files on a mount.
package page

import (
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/plain"
	"golang.org/x/sys/unix"
)

// Page is a file's lines, in order.
type Page []Line

// Line has a value that is safe to print.
type Line struct{ Label, Value string }

// Parse splits a file's text.
func Parse(text []byte) (p Page) {
	for line := range strings.Lines(string(text)) {
		label, value, _ := strings.Cut(strings.TrimSuffix(line, "\n"), " ")
		p = append(p, Line{label, plain.Message(value)})
	}
	return p
}

// Read reads an open file from its beginning.
func Read(fd int) (Page, error) {
	var text []byte
	for buf := make([]byte, 16<<10); ; {
		n, err := unix.Pread(fd, buf, int64(len(text)))
		if err == unix.EINTR {
			continue
		}
		if text = append(text, buf[:max(n, 0)]...); n < len(buf) {
			return Parse(text), err
		}
	}
}

// All returns the values that have a label.
func (p Page) All(label string) (values []string) {
	for _, line := range p {
		if line.Label == label {
			values = append(values, line.Value)
		}
	}
	return values
}

// Get returns the first of them, or "".
func (p Page) Get(label string) string { return append(p.All(label), "")[0] }
