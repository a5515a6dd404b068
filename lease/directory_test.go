package lease

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// joinDirectory makes or joins lockspace "jobs" in a real directory.
func joinDirectory(t *testing.T, dir string, id int) *Host {
	t.Helper()
	s, err := Discover(background, Sources{Paths: []string{dir}}, Options{})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	o := JoinOptions{HostID: id, HostName: fmt.Sprint("host", id)}
	_, h, err := s.Create(background, "jobs", FormatOptions{IOTimeout: time.Second}, o)
	if errors.Is(err, os.ErrExist) {
		h, err = s.Lockspaces()[0].Join(background, o)
	}
	must(t, err)
	t.Cleanup(func() { h.Abandon(ErrNotJoined) })
	return h
}

func TestRemovalAndCreationExcludeEachOther(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a, b := joinDirectory(t, dir, 1), joinDirectory(t, dir, 2)

	// A removal that got as far as closing the index and making its bin.
	bin := dir + "/.leasefs-removing-" + a.ls.info.UUID
	must(t, a.withIndex(background, func(index *rindex.Editor, _ *Lease) error {
		return errors.Join(index.SetClosed(true), os.Mkdir(bin, 0o755))
	}))
	direct, err := Open(dir+"/jobs.leases", Options{})
	must(t, err)
	defer direct.Close()
	l, err := b.CreateHeld(background, "r", AcquireOptions{})
	must(t, err)
	must(t, direct.index.Load())
	if _, err := os.Stat(bin); !errors.Is(err, os.ErrNotExist) || direct.index.Closed() {
		t.Errorf("the removal can still go on: %v", err)
	}

	if err := a.RemoveLockspace(background); !errors.Is(err, ErrNotEmpty) {
		t.Fatalf("with a holder: %v", err)
	}
	must(t, errors.Join(l.Release(), b.Delete(background, "r")))

	// B has found that the name is free, and waits for the index while A removes it.
	created := make(chan error)
	must(t, a.withIndex(background, func(index *rindex.Editor, _ *Lease) error {
		go func() {
			created <- b.withIndex(background, func(*rindex.Editor, *Lease) error { return errors.New("it may change the index") })
		}()
		return errors.Join(index.SetClosed(true), a.ls.file.Remove(a.ls.info.UUID, a.check, time.Minute))
	}))
	again := joinDirectory(t, dir, 3)
	if err := <-created; !errors.Is(err, ErrRemoved) {
		t.Errorf("creating in the removed file: %v", err)
	}
	if err := b.RemoveLockspace(background); !errors.Is(err, ErrRemoved) || again.ls.Check() != nil {
		t.Errorf("removing it once more gave %v, and the new one is %v", err, again.ls.Check())
	}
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
