package files

import (
	"fmt"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// backing is the file behind a loop device, which other hosts find by its path.
type backing struct {
	path string
	id   identity
	size int64
}

// backingOf returns nil for any other device, or if the file cannot be seen from here.
func backingOf(device uint64) *backing {
	text, err := os.ReadFile(fmt.Sprintf("/sys/dev/block/%d:%d/loop/backing_file", unix.Major(device), unix.Minor(device)))
	if err != nil {
		return nil
	}
	path := strings.TrimSuffix(string(text), "\n")
	s, err := statPath(path)
	if err != nil || s.block {
		return nil
	}
	return &backing{path, s.identity, s.size}
}

// check passes a file that has only been removed, as is often done on purpose.
func (b *backing) check() error {
	s, err := statPath(b.path)
	if err == nil && (s.identity != b.id || s.size < b.size) { // what was cut off reads as zeros
		return fmt.Errorf("%s, the file behind the loop device, was %w", b.path, ErrReplaced)
	} else if absent(err) {
		return nil
	}
	return err
}
