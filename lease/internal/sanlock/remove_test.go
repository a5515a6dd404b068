package sanlock_test

import (
	"errors"
	"fmt"
	"os"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/discover"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

func must(t *testing.T, err error) {
	if t.Helper(); err != nil {
		t.Fatal(err)
	}
}

// join makes or joins lockspace "jobs" in a real directory.
func join(t *testing.T, dir string, id int) *sanlock.Host {
	s, err := discover.Discover(t.Context(), discover.Sources{Paths: []string{dir}}, format.Options{})
	must(t, err)
	t.Cleanup(func() { s.Close() })
	o := format.JoinOptions{HostID: id, HostName: fmt.Sprint("host", id)}
	var h format.Host
	if _, h, err = s.Create(t.Context(), "jobs", format.FormatOptions{Format: format.Sanlock, IOTimeout: time.Second}, o); errors.Is(err, os.ErrExist) {
		h, err = s.Lockspaces()[0].Join(t.Context(), o)
	}
	must(t, err)
	t.Cleanup(func() { h.Grants().Term.Abandon(errs.ErrNotJoined) })
	return h.(*sanlock.Host)
}

func TestRemovalAndCreationExcludeEachOther(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	a, b := join(t, dir, 1), join(t, dir, 2)

	// A removal that got as far as closing the index and making its bin.
	bin := dir + "/.leasefs-removing-" + a.Lockspace().Info().UUID
	must(t, a.WithIndex(func(index *rindex.Editor) error {
		return errors.Join(index.SetClosed(true), os.Mkdir(bin, 0o755))
	}))
	opened, err := discover.Open(dir+"/jobs.leases", format.Options{})
	must(t, err)
	defer opened.Close()
	direct := opened.Lockspace.(*sanlock.Lockspace)
	l, err := b.CreateHeld(t.Context(), "r", grant.Options{})
	must(t, err)
	must(t, direct.Index().Load())
	if _, err := os.Stat(bin); !errors.Is(err, os.ErrNotExist) || direct.Index().Closed() {
		t.Errorf("the removal can still go on: %v", err)
	}

	if err := a.RemoveLockspace(t.Context()); !errors.Is(err, errs.ErrNotEmpty) {
		t.Fatalf("with a holder: %v", err)
	}
	must(t, errors.Join(l.Release(), b.Delete(t.Context(), "r")))

	// B has found that the name is free, and waits for the index while A removes it.
	created := make(chan error)
	must(t, a.WithIndex(func(index *rindex.Editor) error {
		go func() {
			created <- b.WithIndex(func(*rindex.Editor) error { return errors.New("it may change the index") })
		}()
		return errors.Join(index.SetClosed(true), a.Lockspace().File.Remove(a.Lockspace().Info().UUID, a.Grants().Check, time.Minute))
	}))
	again := join(t, dir, 3)
	if err := <-created; !errors.Is(err, files.ErrRemoved) {
		t.Errorf("creating in the removed file: %v", err)
	}
	if err := b.RemoveLockspace(t.Context()); !errors.Is(err, files.ErrRemoved) || again.Lockspace().Check() != nil {
		t.Errorf("removing it once more gave %v, and the new one is %v", err, again.Lockspace().Check())
	}
}
