package files

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"golang.org/x/sys/unix"
)

// ErrRemoved says that a file is no longer where other hosts would look for it.
var ErrRemoved = errors.New("removed or replaced")

// ErrReplaced is ErrRemoved for a path that leads to another file.
var ErrReplaced = fmt.Errorf("%w", ErrRemoved)

// name is a path by which a file was named.
type name struct {
	path string
	dir  string // that the file was in then, with links followed; it ends in a slash
}

// addName makes Check watch a path that leads to f, or is about to.
func (f *File) addName(path string) {
	if f.id.block || slices.ContainsFunc(f.names(), func(n name) bool { return n.path == path }) {
		return
	}
	dir, _ := filepath.Split(path)
	if _, err := os.Readlink(path); err == nil {
		if target, err := filepath.EvalSymlinks(path); err == nil {
			dir, _ = filepath.Split(target)
		}
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	f.named = append(f.named, name{path, dir})
}

func (f *File) names() []name {
	f.mu.Lock()
	defer f.mu.Unlock()
	return f.named
}

// Check returns ErrRemoved if another file stands at a path by which this one was
// named, or if it is neither there nor under any visible name in its directory.
// Any other error says nothing either way.
func (f *File) Check(timeout time.Duration) error { return f.BeginCheck(timeout)() }

// BeginCheck is Check in two steps, so that other I/O can go on meanwhile. The
// function that it returns must be called, once.
func (f *File) BeginCheck(timeout time.Duration) func() error {
	if f.id.block && f.backing == nil {
		return func() error { return nil }
	}
	answer := begin(&f.calls, timeout, func() (struct{}, error) { return struct{}{}, f.inPlace() })
	return func() error {
		_, err := answer()
		return f.unlessRelisted(err, timeout)
	}
}

// BeginCheckReplaced is BeginCheck for any device, and passes a file that has gone
// while no other has its name.
func BeginCheckReplaced(dev blockio.Device, timeout time.Duration) func() error {
	f, _ := dev.(*File)
	if late, ok := dev.(*Late); ok {
		f = late.File()
	}
	if f == nil {
		return func() error { return nil }
	}
	check := f.BeginCheck(timeout)
	return func() error {
		if err := check(); errors.Is(err, ErrReplaced) || !errors.Is(err, ErrRemoved) {
			return err
		}
		return nil
	}
}

func (f *File) unlessRelisted(err error, timeout time.Duration) error {
	if errors.Is(err, ErrRemoved) && f.set != nil && f.Listed() {
		// It may have another name in the directory now.
		if listing := f.set.List(); slices.Contains(listing.Files, f) && listing.Trouble != nil {
			return fmt.Errorf("%s has gone, and looking for it failed: %w", f.Path(), listing.Trouble)
		}
		err = f.calls.run(timeout, f.inPlace)
	}
	return err
}

func (f *File) inPlace() error {
	if f.id.block {
		return f.backing.check()
	}
	names, at := f.names(), ""
	for _, n := range names {
		if dir, _ := filepath.Split(n.path); dir != n.dir {
			_, _ = stat(unix.AT_FDCWD, n.dir, 0) // as statPath does for the link's directory
		}
		switch err := f.at(n.path); {
		case err == nil && (at == "" || n.path == f.Path()):
			at = n.path
		case errors.Is(err, ErrReplaced), err != nil && !errors.Is(err, ErrRemoved):
			return err
		}
	}
	if len(names) == 0 || f.Listed() && at == "" {
		return f.atPath()
	}
	if at == "" {
		return f.follow()
	}
	if !f.Listed() {
		f.seenAt(at)
	}
	return nil
}

func (f *File) seenAt(path string) {
	if was := f.where.Load(); was.path != path {
		f.where.CompareAndSwap(was, &location{path, was.listed})
	}
}

func (f *File) atPath() error { return f.at(f.Path()) }

func (f *File) at(path string) error {
	s, err := statPath(path)
	switch {
	case absent(err):
		return fmt.Errorf("%s was %w", path, ErrRemoved)
	case err == nil && (s.identity != f.id || f.counted && s.links == 0 || f.succeededBy(s)):
		return fmt.Errorf("%s was %w", path, ErrReplaced)
	case err == nil:
		f.size.Store(s.size)
	}
	return err
}

// succeededBy reports whether s is of a new file that has f's inode number, which
// an NFS server hands out again while we have the old one open. If it is f's own,
// fetching it has just refreshed our cache, and the server need not be asked.
func (f *File) succeededBy(s status) bool {
	if s.changed == (unix.StatxTimestamp{}) {
		return f.unlinked()
	}
	cached, err := statOpen(f.File, unix.AT_STATX_DONT_SYNC)
	return (err != nil || cached.changed != s.changed) && f.unlinked()
}

func (f *File) unlinked() bool {
	s, err := statOpen(f.File, 0)
	return errors.Is(err, unix.ESTALE) || err == nil && f.counted && s.links == 0
}

// follow finds a named file that has been renamed within its directory.
func (f *File) follow() error {
	gone := f.atPath()
	if !errors.Is(gone, ErrRemoved) || f.unlinked() {
		return gone
	}
	// A file that is renamed during a listing can be missed under both names.
	for range 3 {
		for _, n := range f.names() {
			if found, err := f.findIn(n.dir); found || err != nil {
				return err
			}
		}
	}
	return gone
}

func (f *File) findIn(dir string) (found bool, err error) {
	paths, err := readDir(dir+".", func(e os.DirEntry) bool { return e.Type().IsRegular() })
	if absent(err) || errors.Is(err, os.ErrPermission) {
		return false, nil
	}
	for _, path := range paths {
		path = dir + filepath.Base(path)
		// What the listing has cached will do to pass over the other files.
		if s, err := stat(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC); absent(err) || err == nil && s.identity != f.id {
			continue
		}
		if err := f.at(path); err == nil {
			f.seenAt(path)
			return true, nil
		} else if !errors.Is(err, ErrRemoved) {
			return false, err
		}
	}
	return false, err
}
