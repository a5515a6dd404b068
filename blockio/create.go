package blockio

import (
	"crypto/rand"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// Stage makes an empty file that appears at path only on [File.Publish], so
// that nobody sees it half written. It does not make directories.
func Stage(path string) (*File, error) {
	temp := dirOf(path) + ".leasefs-" + rand.Text()
	f, err := open(temp, path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		// A file system that refuses O_DIRECT has made the file by then.
		_ = os.Remove(temp)
		return nil, err
	}
	f.staged = temp
	err = f.withFD(func(fd int) error {
		// The sector size probe needs something to read.
		if _, err := unix.Pwrite(fd, aligned(memoryAlign), 0); err != nil {
			return err
		}
		return f.measureFile(fd)
	})
	if err != nil {
		f.Close()
		return nil, &os.PathError{Op: "create", Path: path, Err: err}
	}
	return f, nil
}

// dirOf returns a prefix for names beside path. It leaves "link/.." to the kernel.
func dirOf(path string) string {
	dir, _ := filepath.Split(path)
	return dir
}

// Publish gives a staged file its name. It never replaces another file: if the
// name is taken the error is [os.ErrExist].
func (f *File) Publish() error {
	err := unix.Renameat2(unix.AT_FDCWD, f.staged, unix.AT_FDCWD, f.path, unix.RENAME_NOREPLACE)
	if err == unix.EINVAL || err == unix.ENOSYS {
		// NFS has no RENAME_NOREPLACE, but link is as atomic.
		// A link that the server made can still fail, when its request is sent again.
		if err = unix.Link(f.staged, f.path); err == nil || sameFile(f.staged, f.path) {
			err = unix.Unlink(f.staged)
		}
	}
	if err != nil {
		return &os.PathError{Op: "create", Path: f.path, Err: err}
	}
	f.staged = ""
	dir, err := os.Open(dirOf(f.path) + ".")
	if err != nil {
		return err
	}
	defer dir.Close()
	if err := dir.Sync(); !errors.Is(err, unix.EINVAL) {
		return err
	}
	return nil
}

func sameFile(a, b string) bool {
	first, errA := os.Lstat(a)
	second, errB := os.Lstat(b)
	return errA == nil && errB == nil && os.SameFile(first, second)
}

// Reserve fails, before any content changes, if a range cannot be stored.
// A file system that cannot reserve space passes unchecked.
func (f *File) Reserve(off, size int64) error {
	if f.isDevice {
		if capacity := f.Capacity(); off > capacity-size {
			return fmt.Errorf("%s holds %d bytes and %d are needed: %w", f.path, capacity, off+size, ErrPastEnd)
		}
		return nil
	}
	return f.withFD(func(fd int) error {
		err := unix.Fallocate(fd, unix.FALLOC_FL_KEEP_SIZE, off, size)
		if err == unix.ENOSPC || err == unix.EDQUOT || err == unix.EFBIG {
			return fmt.Errorf("%s needs %d bytes: %w", f.path, size, err)
		}
		return nil
	})
}
