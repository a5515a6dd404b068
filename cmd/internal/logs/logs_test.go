package logs

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestTextFromOutsideStaysPlain(t *testing.T) {
	const odd, shown = "a\"\n\x1b[31m\u009b\xff", `a\"\\x0a\\x1b[31m\\xc2\\x9b\\xff`
	for _, json := range []bool{false, true} {
		path := filepath.Join(t.TempDir(), "log")
		log, err := Open(Options{File: path, JSON: json})
		if err != nil {
			t.Fatal(err)
		}
		log.With("lockspace", odd).Warn(odd, "name", odd, "error", errors.New(odd))
		log.Warn("stopping", "holders", []string{odd})
		log.Close()
		<-log.queue.done
		text, err := os.ReadFile(path)
		if err != nil || strings.Count(string(text), shown) != 5 || strings.Count(string(text), "\n") != 2 {
			t.Errorf("%v: the log is\n%s", err, text)
		}
	}
}
