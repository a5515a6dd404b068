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
// that nobody sees it half written. It does not make directories, and may
// fail with [ErrUnsafe].
func Stage(path string) (*File, error) {
	temp := dirOf(path) + ".leasefs-" + rand.Text()
	f, err := open(temp, path, unix.O_RDWR|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		// A file system that refuses O_DIRECT has made the file by then.
		_ = os.Remove(temp)
		return nil, err
	}
	f.staged = temp
	return f.prepare("create", func(fd int) error {
		fs, err := thisMachine.vetNewFile(fd)
		if err != nil {
			return err
		}
		// The sector size probe needs something to read.
		if _, err := unix.Pwrite(fd, aligned(memoryAlign), 0); err != nil {
			return err
		}
		return f.measureFile(fd, fs)
	})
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
			_ = f.withFD(f.reopen) // at worst, the staged name lingers until Close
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

// reopen moves the descriptor over to the file's public name. NFS keeps a name that
// is unlinked while open, as .nfsXXXX, and the file would have two for good.
func (f *File) reopen(fd int) error {
	var was, is unix.Stat_t
	fresh, err := unix.Open(f.path, unix.O_RDWR|unix.O_NOFOLLOW|directFlags, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fresh)
	if err := errors.Join(unix.Fstat(fd, &was), unix.Fstat(fresh, &is)); err != nil {
		return err
	}
	if was.Dev != is.Dev || was.Ino != is.Ino {
		return os.ErrExist
	}
	return unix.Dup3(fresh, fd, unix.O_CLOEXEC) // calls under way end on the old one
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

// Extend makes a file at least that long, without allocating anything. A device must be already.
func (f *File) Extend(size int64) error {
	if f.isDevice {
		return f.Reserve(0, size)
	}
	return f.withFD(func(fd int) error {
		if reaches(fd, size) {
			return nil
		}
		return os.NewSyscallError("ftruncate", unix.Ftruncate(fd, size))
	})
}

// Clear makes the first bytes read as zeros, and frees their space where it can. A file
// loses the rest too. It has no deadline.
func (f *File) Clear(size int64) error {
	return f.withFD(func(fd int) error {
		if !f.isDevice {
			return os.NewSyscallError("ftruncate", errors.Join(unix.Ftruncate(fd, 0), unix.Ftruncate(fd, size), unix.Fsync(fd)))
		}
		// The first works only where the device can do it by itself; for the second the kernel will write.
		err := unix.Fallocate(fd, unix.FALLOC_FL_PUNCH_HOLE|unix.FALLOC_FL_KEEP_SIZE, 0, size)
		if err == unix.EOPNOTSUPP {
			err = unix.Fallocate(fd, unix.FALLOC_FL_ZERO_RANGE|unix.FALLOC_FL_KEEP_SIZE, 0, size)
		}
		return os.NewSyscallError("fallocate", errors.Join(err, unix.Fsync(fd)))
	})
}
