package logs

import (
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"
	"testing/synctest"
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

func TestOnlyTheJournalGetsPriorities(t *testing.T) {
	defer func(stderr *os.File) { os.Stderr = stderr }(os.Stderr)
	for _, tc := range []struct {
		journal, json bool
		want          string
	}{
		{true, false, "<6>tim <4>tim <3>tim"},
		{true, true, `<6>{"t <4>{"t <3>{"t`},
		{false, false, "time=2 time=2 time=2"},
	} {
		var st syscall.Stat_t
		file, err := os.Create(filepath.Join(t.TempDir(), "stderr"))
		if err != nil || syscall.Fstat(syscall.Stderr, &st) != nil {
			t.Fatal(err)
		}
		defer file.Close()
		if os.Stderr = file; !tc.journal {
			st.Ino++
		}
		t.Setenv("JOURNAL_STREAM", fmt.Sprintf("%d:%d", st.Dev, st.Ino))
		log, err := Open(Options{JSON: tc.json})
		if err != nil {
			t.Fatal(err)
		}
		log.Info("ERROR")
		log.Warn("ERROR")
		log.Error("WARN")
		log.Close()
		<-log.queue.done
		text, _ := os.ReadFile(file.Name())
		if got := strings.Join(regexp.MustCompile(`(?m)^.{6}`).FindAllString(string(text), -1), " "); got != tc.want {
			t.Errorf("%+v: the log is\n%s", tc, text)
		}
	}
}

func TestLinesBeyondTheBacklogAreDroppedAndCounted(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hung, sink := io.Pipe()
		var dropped uint64
		q := newQueue(sink, func(count uint64) { dropped += count })
		q.Write([]byte("x"))
		synctest.Wait() // until that line is stuck in the sink
		for range 4096 + 3 {
			q.Write([]byte("x"))
		}
		io.CopyN(io.Discard, hung, 1+4096)
		synctest.Wait()
		q.lines <- nil
		<-q.done
		if dropped != 3 {
			t.Errorf("%d lines are said to be dropped, want 3", dropped)
		}
	})
}
