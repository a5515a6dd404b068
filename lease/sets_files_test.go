package lease

import (
	"errors"
	"os"
	"runtime"
	"testing"
	"time"
	"weak"

	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// putResource puts a new file with resource "db" at path.
func putResource(t *testing.T, path string) {
	must(t, os.WriteFile(path+".new", ondisk.NewResource(ondisk.NewResourceLeader(simGeometry, "jobs", "db", 8), align), 0o600))
	must(t, os.Rename(path+".new", path))
}

func TestFileThatWasReplacedIsNoDiskOfItsSet(t *testing.T) {
	t.Parallel()
	dir, given := t.TempDir(), ResourceAt{Lockspace: "jobs", Name: "db"}
	for _, name := range []string{"/a", "/b", "/c"} {
		putResource(t, dir+name)
		given.Disks = append(given.Disks, Place{Path: dir + name})
	}
	_, err := Format(background, dir+"/ids", "jobs", FormatOptions{Format: Sanlock, IOTimeout: time.Second, NewFile: true})
	must(t, err)
	s, err := Discover(background, Sources{Paths: []string{dir + "/ids"}, Resources: []ResourceAt{given}}, Options{})
	must(t, err)
	defer s.Close()
	h, err := s.Lockspaces()[0].Join(background, JoinOptions{HostID: 1, HostName: "host1"})
	must(t, err)
	defer h.Abandon(ErrNotJoined)
	r, err := s.Lockspaces()[0].Lookup("db")
	must(t, err)

	// Nobody can come upon another disk in the place of one that is only gone.
	putResource(t, dir+"/a")
	must(t, errors.Join(os.Remove(dir+"/b"), os.Rename(dir+"/c", dir+"/d")))
	l, err := h.Acquire(background, r, AcquireOptions{})
	must(t, err)
	if time.Sleep(2 * grant.VerifyPeriod); l.Context().Err() != nil {
		t.Fatal("the lease ended with one disk replaced")
	}

	putResource(t, dir+"/b")
	select {
	case <-l.Context().Done():
	case <-time.After(10 * time.Second):
		t.Error("the lease outlasts most of its disks")
	}
}

func TestFileThatWasSeenToBeWholeIsLetGoOnceRemoved(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	h := joinDirectory(t, dir, 1)
	ls := h.ls
	putResource(t, dir+"/db")
	must(t, h.storage.Rescan())
	r, err := ls.Lookup("db")
	must(t, err)
	_, err = ls.Inspect(r)
	must(t, err)
	file := weak.Make(r.place().Device.(*files.File))
	must(t, errors.Join(os.Remove(dir+"/db"), h.storage.Rescan(), h.storage.Rescan()))
	if runtime.GC(); file.Value() != nil {
		t.Error("the file is still open")
	}
}
