package lease

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// onFiles is a host on real storage.
type onFiles struct {
	*Host
	ls      *Lockspace
	storage *Storage // if it was discovered
}

// joinDirectory makes or joins lockspace "jobs" in a real directory.
func joinDirectory(t *testing.T, dir string, id int) onFiles {
	t.Helper()
	s, err := Discover(background, Sources{Paths: []string{dir}}, Options{})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	o := JoinOptions{HostID: id, HostName: fmt.Sprint("host", id)}
	_, h, err := s.Create(background, "jobs", FormatOptions{Format: Sanlock, IOTimeout: time.Second}, o)
	if errors.Is(err, os.ErrExist) {
		h, err = s.Lockspaces()[0].Join(background, o)
	}
	must(t, err)
	t.Cleanup(func() { h.Abandon(ErrNotJoined) })
	return onFiles{h, s.Lockspaces()[0], s}
}

func TestNoGrantOnceTheFileHasGone(t *testing.T) {
	dir := t.TempDir()
	h := joinDirectory(t, dir, 1)
	r, _, err := h.Create(background, "r")
	must(t, err)
	for _, replace := range []func() error{
		func() error { return os.Remove(dir + "/jobs.leases") },
		func() error { return os.WriteFile(dir+"/jobs.leases", nil, 0o600) },
	} {
		must(t, replace())
		if _, err := h.Acquire(background, r, AcquireOptions{}); !errors.Is(err, ErrRemoved) {
			t.Fatalf("got %v", err)
		}
	}
}
