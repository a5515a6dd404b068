package job

import (
	"strings"

	"golang.org/x/sys/unix"
)

// page is the "label value" lines of a file. The mount has made them safe to print.
type page string

func readPage(fd int) (page, error) {
	var text []byte
	for buf := make([]byte, 16<<10); ; {
		n, err := unix.Pread(fd, buf, int64(len(text)))
		if err == unix.EINTR {
			continue
		}
		if text = append(text, buf[:max(n, 0)]...); n < len(buf) {
			return page(text), err
		}
	}
}

func (p page) all(label string) (values []string) {
	for line := range strings.SplitSeq(string(p), "\n") {
		if value, ok := strings.CutPrefix(line, label+" "); ok {
			values = append(values, value)
		}
	}
	return values
}

func (p page) get(label string) string { return append(p.all(label), "")[0] }
