package e2e

import (
	"errors"
	"os"
	"syscall"
	"testing"
	"time"

	"github.com/leasefs/leasefs/cmd/internal/rig"
	"golang.org/x/sys/unix"
)

func TestTimesAndNotesChangeAsOnAnOrdinaryFile(t *testing.T) {
	t.Parallel()
	rig.Confined(t, func() []string { return lockspaceDirs(rig.Cluster(t, 2)) }, func(dirs []string) {
		checkTimes(t, dirs[0]+"/times", dirs[1]+"/times", dirs[0])
		checkNoteEdits(t, dirs[0]+"/note", dirs[1]+"/note")
	})
}

func checkTimes(t *testing.T, here, there, dir string) {
	modified := func(path string) time.Time {
		info, err := os.Stat(path)
		rig.Must(t, err)
		return info.ModTime()
	}
	step := func(what string, do func() error, paths ...string) {
		t.Helper()
		time.Sleep(10 * time.Millisecond) // the grain of the times
		before := time.Now()
		rig.Must(t, do())
		for _, path := range paths {
			if got := modified(path); got.Before(before) || got.After(time.Now()) {
				t.Errorf("%s at %v left %s at %v", what, before, path, got)
			}
		}
	}
	var fd int
	step("create", func() error { fd = mustOpen(t, here, syscall.O_CREAT); return nil }, here, dir, there)
	step("a shared grant", func() error { return syscall.Flock(fd, share) }, here)
	step("an upgrade", func() error { return syscall.Flock(fd, try) }, here)
	step("a value", func() error { return os.WriteFile(valueOf(here), []byte("x"), 0) }, valueOf(here))
	step("touch while it is held", func() error { return unix.Utimes(here, nil) }, here)
	syscall.Close(fd)
	step("an open", func() error { fd = mustOpen(t, here, syscall.O_WRONLY); return nil }, here)
	step("a note", func() error { return write(fd, "x") }, here)
	step("ftruncate", func() error { return syscall.Ftruncate(fd, 0) }, here)

	read, written := time.Unix(1e9, 1), time.Unix(-1e6, 2)
	rig.Must(t, errors.Join(os.Chtimes(here, read, time.Time{}), os.Chtimes(here, time.Time{}, written), syscall.Close(fd)))
	_, err := os.ReadDir(dir)
	rig.Read(here)
	var st syscall.Stat_t
	rig.Must(t, errors.Join(err, syscall.Stat(here, &st)))
	wantEqual(t, "the access time", st.Atim.Nano(), read.UnixNano())
	wantEqual(t, "the modification time", st.Mtim.Nano(), written.UnixNano())

	step("rm", func() error { return syscall.Unlink(here) }, dir)
	step("a create elsewhere", func() error { return tryOpen(there, syscall.O_CREAT) }, here, there)
}

func checkNoteEdits(t *testing.T, here, there string) {
	fd := mustOpen(t, here, syscall.O_CREAT|syscall.O_RDWR)
	defer syscall.Close(fd)
	step := func(what string, err error, want string) {
		t.Helper()
		rig.Must(t, err)
		wantEqual(t, what, rig.Label(rig.Read(there), "note"), want)
	}
	seek := func(to int64) error {
		_, err := syscall.Seek(fd, to, 0)
		return err
	}
	step("cut to its own length", errors.Join(write(fd, "12345"), syscall.Ftruncate(fd, 5)), "12345")
	step("cut shorter", syscall.Ftruncate(fd, 4), "1234")
	step("written over", errors.Join(seek(0), write(fd, "ab")), "ab34")
	step("cut there", syscall.Ftruncate(fd, 2), "ab")
	step("past its end, as after a read", errors.Join(seek(600), write(fd, "c"), syscall.Ftruncate(fd, 601)), "abc")
}
