package proc

import (
	"os"
	"strings"
	"testing"
)

// So is the list of a thread's children, once it has over a thousand.
func TestFileOfManyPagesIsReadToItsEnd(t *testing.T) {
	text, err := readFile(os.Getpid(), "smaps")
	if !strings.Contains(text, "[stack]") {
		t.Errorf("%d bytes were read, without the stack near the end: %v", len(text), err)
	}
}
