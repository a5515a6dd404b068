// Package files finds the files and block devices that some paths lead to, and
// keeps track of them as they come, go and are renamed.
//
// However many paths reach a file, it is one *File for as long as anything
// refers to it. The engine relies on that: through two, a host would run two
// ballots in one dblock.
//
// The paths may be on a network file system. So every question has a deadline,
// is put to the server rather than the client's cache, and never asks for a
// file's size.
package files

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"golang.org/x/sys/unix"
)

// identity is the same for every path to a file, and every node of a device.
type identity struct {
	device, inode uint64
	block         bool
}

type status struct {
	identity
	kind  uint16
	links uint32
	// These are not asked for, so they may be 0. A local file system that has been asked
	// for a time stores a new one with the next write, which can double its cost.
	changed unix.StatxTimestamp
	size    int64
}

// stat asks for the link count, without which NFS answers from its cache. It
// asks the server, unless the flags say not to.
func stat(dirFD int, path string, flags int) (status, error) {
	if flags&unix.AT_STATX_DONT_SYNC == 0 {
		flags |= unix.AT_STATX_FORCE_SYNC
	}
	var st unix.Statx_t
	err := unix.Statx(dirFD, path, flags, unix.STATX_TYPE|unix.STATX_INO|unix.STATX_NLINK, &st)
	if err != nil {
		return status{}, &os.PathError{Op: "stat", Path: path, Err: err}
	}
	s := status{identity{device: unix.Mkdev(st.Dev_major, st.Dev_minor), inode: st.Ino}, st.Mode & unix.S_IFMT, st.Nlink, st.Ctime, int64(st.Size)}
	if s.kind == unix.S_IFBLK {
		s.identity = identity{device: unix.Mkdev(st.Rdev_major, st.Rdev_minor), block: true}
	}
	return s, nil
}

// statPath asks about the directory first: that is what makes NFS drop the
// names that it has cached there, if another host has changed any.
func statPath(path string) (status, error) {
	dir, _ := filepath.Split(path)
	_, _ = stat(unix.AT_FDCWD, dir+".", 0) // any trouble shows next
	return stat(unix.AT_FDCWD, path, 0)
}

func statOpen(file *blockio.File, flags int) (s status, err error) {
	conn, err := file.SyscallConn()
	if err != nil {
		return s, err
	}
	if closed := conn.Control(func(fd uintptr) { s, err = stat(int(fd), "", flags|unix.AT_EMPTY_PATH) }); closed != nil {
		return s, os.ErrClosed // which Control's own error does not say
	}
	return s, err
}

func absent(err error) bool {
	return errors.Is(err, unix.ENOENT) || errors.Is(err, unix.ESTALE) || errors.Is(err, unix.ENOTDIR)
}

// Absolute leaves "link/.." to the kernel, which filepath.Abs does not.
func Absolute(path string) string {
	cwd, err := unix.Getwd()
	if !filepath.IsAbs(path) && err == nil {
		path = cwd + "/" + path
	}

	if slices.Contains(strings.Split(path, "/"), "..") {
		return path
	}
	return filepath.Clean(path)
}

// File is an open file or block device.
type File struct {
	*blockio.File
	// Denied is why it is open for reading only, although writing was asked for.
	Denied error

	id      identity
	backing *backing // of a loop device
	counted bool     // its file system counts links, which not all do
	set     *Set     // nil for one that was adopted
	where   atomic.Pointer[location]
	calls   limiter
	size    atomic.Int64 // at the last Check

	mu    sync.Mutex
	named []name // its elements never change
}

type location struct {
	path   string
	listed bool // it was found in a directory, and not named
}

// Adopt returns a File for storage that is open, and named by path.
func Adopt(file *blockio.File, path string) (*File, error) {
	f, err := adopt(file, path)
	f.addName(f.Path())
	return f, err
}

func adopt(file *blockio.File, path string) (*File, error) {
	s, err := statOpen(file, 0)
	f := &File{File: file, id: s.identity, counted: s.links > 0}
	if s.block {
		f.backing = backingOf(s.device)
	}
	f.where.Store(&location{path: Absolute(path)})
	f.size.Store(s.size)
	return f, err
}

// Unsafe returns Denied if that is blockio.ErrUnsafe.
func (f *File) Unsafe() error {
	if errors.Is(f.Denied, blockio.ErrUnsafe) {
		return f.Denied
	}
	return nil
}

// Write says why unsafe storage is not written.
func (f *File) Write(p []byte, off int64, timeout time.Duration) error {
	if err := f.Unsafe(); err != nil {
		return err
	}
	return f.File.Write(p, off, timeout)
}

// Path returns where the file was last seen.
func (f *File) Path() string { return f.where.Load().path }

// MayEndBefore reports whether the last Check found a hint that a file is shorter than that.
func (f *File) MayEndBefore(size int64) bool { return !f.id.block && f.size.Load() < size }

// Listed reports whether the file was found in a directory, rather than named.
func (f *File) Listed() bool { return f.where.Load().listed }
