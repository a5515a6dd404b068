package files

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
)

// A file is removed by name, and a host can stall for any time between checking
// what has the name and removing it. By then the name may be a new file's:
//
//	A: check-----------------------------------------------unlink: B's new file
//	B:       takes over, unlinks, makes the name again, holds a lease
//
// So a file is never unlinked where it is. It is renamed into a directory made
// for the purpose, the bin, which whoever takes over removes first. A rename
// into a directory that has been removed fails.

// ErrNotRemovable is returned for a file that has, or may have, another name.
var ErrNotRemovable = fmt.Errorf("%w: only a file with a single name, in the storage directory, can be removed", os.ErrPermission)

// binned is a file's name in the bin.
const binned = "file"

// Removable fails unless every host would choose the same bin for f.
func (f *File) Removable(timeout time.Duration) error {
	path := f.Path()
	s, err := ask(&f.calls, timeout, func() (status, error) { return stat(unix.AT_FDCWD, path, unix.AT_SYMLINK_NOFOLLOW) })
	if err == nil && (!f.Listed() || s.kind != unix.S_IFREG || s.links > 1) {
		err = fmt.Errorf("%s: %w", path, ErrNotRemovable)
	}
	return err
}

func (f *File) bin(key string) string {
	dir, _ := filepath.Split(f.Path())
	return dir + ".leasefs-removing-" + key
}

// Remove removes f, and no other file that has its name by then. The key is the
// same on all hosts, and no other file's. The caller has a lease that excludes
// other removers, and held says whether it still does.
func (f *File) Remove(key string, held func() error, timeout time.Duration) error {
	return f.calls.run(timeout, func() error {
		path, bin := f.Path(), f.bin(key)
		if err := makeAfresh(bin); err != nil {
			return err
		}
		dir, err := os.Open(bin)
		if err != nil {
			return err
		}
		defer dir.Close()
		// If the lease is ours now, the bin is too, and any successor will find it.
		if err := held(); err != nil {
			return err
		}
		if err = f.atPath(); err == nil {
			err = f.moveInto(dir, path)
		}
		_ = discard(bin) // litter does no harm
		return err
	})
}

func (f *File) moveInto(bin *os.File, path string) error {
	fd := int(bin.Fd())
	err := unix.Renameat(unix.AT_FDCWD, path, fd, binned)
	// On NFS a rename can happen and yet fail, or happen twice.
	moved, missing := stat(fd, binned, unix.AT_SYMLINK_NOFOLLOW)
	switch {
	case missing == nil && moved.identity == f.id:
		return nil
	case missing == nil:
		return errors.Join(fmt.Errorf("%s was %w", path, ErrRemoved), unix.Linkat(fd, binned, unix.AT_FDCWD, path, 0))
	case err != nil:
		return &os.PathError{Op: "remove", Path: path, Err: err}
	}
	return nil
}

// CancelRemoval sees to it that no Remove which has begun can still succeed. The
// caller has the removers' lease, and must check afterwards that f is still there.
func (f *File) CancelRemoval(key string, timeout time.Duration) error {
	return f.calls.run(timeout, func() error {
		bin := f.bin(key)
		if err := makeAfresh(bin); err != nil {
			return err
		}
		_ = discard(bin)
		return nil
	})
}

// makeAfresh makes a bin. Only that it could be made proves that the last one is
// gone: a client may have cached that there is none.
func makeAfresh(bin string) (err error) {
	for range 3 {
		if err = os.Mkdir(bin, 0o777); !errors.Is(err, os.ErrExist) {
			return err
		}
		err = errors.Join(err, discard(bin))
	}
	return err
}

// discard removes a bin. NFS keeps an open file that is unlinked in its directory,
// under another name, so the file is first taken out.
func discard(bin string) error {
	if aside := bin + "-" + rand.Text(); os.Rename(bin+"/"+binned, aside) == nil {
		_ = os.Remove(aside)
	}
	return os.Remove(bin)
}
