package files

import (
	"errors"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/leasefs/leasefs/blockio"
)

const patience = time.Minute

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// host returns a set of the directory, and its one file.
func host(t *testing.T, dir string) (*Set, *File) {
	t.Helper()
	s := NewSet(false, patience)
	t.Cleanup(func() { s.Close() })
	must(t, s.Add(dir))
	listing := s.List()
	if must(t, listing.Trouble); len(listing.Files) != 1 {
		t.Fatalf("listed %d files", len(listing.Files))
	}
	return s, listing.Files[0]
}

func oneFile(t *testing.T) (dir, path string) {
	dir = t.TempDir()
	must(t, os.WriteFile(dir+"/f", nil, 0o600))
	return dir, dir + "/f"
}

func TestAFileInUseStaysOneFileWhereverItGoes(t *testing.T) {
	dir, path := oneFile(t)
	s, f := host(t, dir)
	must(t, os.Rename(path, dir+"/.hidden"))
	if err := f.Check(patience); !errors.Is(err, ErrRemoved) || len(s.List().Files) != 0 {
		t.Fatalf("out of sight, Check gives %v", err)
	}
	runtime.GC()
	must(t, errors.Join(os.Rename(dir+"/.hidden", dir+"/g"), os.Link(dir+"/g", dir+"/h"), os.Symlink("g", dir+"/i")))
	must(t, errors.Join(f.Check(patience), f.Write(make([]byte, 4096), 0, patience)))
	if files := s.List().Files; len(files) != 1 || files[0] != f || f.Path() != dir+"/g" {
		t.Errorf("listed %v; the file is at %s", files, f.Path())
	}
}

func TestAFileThatHasGoneIsNotKept(t *testing.T) {
	dir, path := oneFile(t)
	s, _ := host(t, dir)
	must(t, os.Remove(path))
	s.List()
	runtime.GC()
	if s.List(); len(s.open) != 0 {
		t.Errorf("%d files are still open", len(s.open))
	}
}

func TestAClosedFileIsNotHandedOut(t *testing.T) {
	dir, _ := oneFile(t)
	s, f := host(t, dir)
	must(t, f.Close())
	must(t, s.List().Files[0].Write(make([]byte, 4096), 0, patience))
}

// stall runs a removal that has passed all its checks when meanwhile is called.
func stall(t *testing.T, f *File, meanwhile func()) error {
	must(t, makeAfresh(f.bin("key")))
	bin, err := os.Open(f.bin("key"))
	must(t, err)
	defer bin.Close()
	must(t, f.atPath())
	meanwhile()
	return f.moveInto(bin, f.Path())
}

func TestAStalledRemovalSparesWhatItsSuccessorKept(t *testing.T) {
	for name, successor := range map[string]func(f *File) error{
		"cancelled": func(f *File) error { return f.CancelRemoval("key", patience) },
		"finished, and the name made again": func(f *File) error {
			return errors.Join(f.Remove("key", func() error { return nil }, patience), os.WriteFile(f.Path(), nil, 0o600))
		},
	} {
		dir, _ := oneFile(t)
		_, stalled := host(t, dir)
		_, other := host(t, dir)
		if err := stall(t, stalled, func() { must(t, successor(other)) }); !errors.Is(err, os.ErrNotExist) {
			t.Errorf("%s: the stalled removal gave %v", name, err)
		}
		if left, _ := os.ReadDir(dir); len(left) != 1 || left[0].Name() != "f" {
			t.Errorf("%s: the directory has %v", name, left)
		}
	}
}

func TestAnotherFileUnderTheNameIsPutBack(t *testing.T) {
	dir, path := oneFile(t)
	_, f := host(t, dir)
	err := stall(t, f, func() { must(t, errors.Join(os.Remove(path), os.WriteFile(path, []byte("new"), 0o600))) })
	if content, _ := os.ReadFile(path); !errors.Is(err, ErrRemoved) || string(content) != "new" {
		t.Errorf("got %v, and the file has %q", err, content)
	}
}

func TestNothingIsRemovedWithoutTheLease(t *testing.T) {
	dir, _ := oneFile(t)
	_, f := host(t, dir)
	lost := errors.New("lost")
	if err := f.Remove("key", func() error { return lost }, patience); err != lost {
		t.Errorf("got %v", err)
	}
	must(t, f.Check(patience))
}

func TestALateDiskIsNotAnotherOfItsGroup(t *testing.T) {
	dir, path := oneFile(t)
	s, f := host(t, dir)
	group, sector := new(Group), make([]byte, 4096)
	group.Add(f)
	late := s.Late(dir+"/late", group)
	if err := late.Write(sector, 0, patience); !errors.Is(err, os.ErrNotExist) {
		t.Errorf("while it is missing: %v", err)
	}
	must(t, os.Link(path, dir+"/late"))
	if late.Write(sector, 0, patience) == nil {
		t.Error("one file counts twice")
	}
	must(t, errors.Join(os.Remove(dir+"/late"), os.WriteFile(dir+"/late", nil, 0o600), late.Write(sector, 0, patience)))
}

func TestAHungPathPinsFewThreads(t *testing.T) {
	var l limiter
	hang := make(chan struct{})
	defer close(hang)
	for i := range maxStuck + 1 {
		want := blockio.ErrTimeout
		if i == maxStuck {
			want = blockio.ErrPending
		}
		if err := l.run(0, func() error { <-hang; return nil }); !errors.Is(err, want) {
			t.Errorf("call %d gave %v", i, err)
		}
	}
}
