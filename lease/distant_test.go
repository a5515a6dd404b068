package lease

import (
	"errors"
	"os"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
)

// What is made there can never be granted, and a mount would make it again for ever.
func TestNoCreationInAnIndexWhoseFileHasGone(t *testing.T) {
	t.Parallel()
	dir, g := t.TempDir(), ondisk.Geometry{SectorSize: ondisk.MaxSector, Align: ondisk.MiB}
	must(t, os.WriteFile(dir+"/ids", ondisk.NewLockspace(g, "theirs", 1), 0o600))
	must(t, os.WriteFile(dir+"/index", nil, 0o600))
	file, err := blockio.Open(dir+"/index", blockio.ReadWrite)
	must(t, err)
	must(t, errors.Join(rindex.Format(rindex.Storage{Device: file, Geometry: g, Lockspace: "theirs", Timeout: time.Minute}, 8), file.Close()))
	s, err := Discover(background, Sources{Paths: []string{dir}}, Options{})
	must(t, err)
	defer s.Close()
	h, err := s.Lockspaces()[0].Join(background, JoinOptions{HostID: 1, HostName: "host1"})
	must(t, err)
	defer h.Abandon(ErrNotJoined)
	_, _, err = h.Create(background, "old")
	must(t, err)

	must(t, os.Remove(dir+"/index"))
	for _, name := range []string{"old", "new"} {
		r, _, err := h.Create(background, name)
		if err == nil {
			_, err = h.Acquire(background, r, AcquireOptions{})
			t.Errorf("%q was created, and taking it gives: %v", name, err)
		} else if !errors.Is(err, ErrRemoved) {
			t.Error(err)
		}
	}
}
