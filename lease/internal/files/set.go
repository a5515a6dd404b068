package files

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"os"
	"slices"
	"sync"
	"time"
	"weak"

	"github.com/leasefs/leasefs/blockio"
	"golang.org/x/sys/unix"
)

// Set is the files that some paths lead to.
type Set struct {
	readOnly bool
	timeout  time.Duration
	roots    []*root
	lister   Repeater
	opening  sync.Map // a *limiter for each path given to Open

	mu sync.Mutex
	// open does not keep a file open. One that has gone from the paths is closed by
	// the collector, once no lease, waiter or descriptor refers to it.
	open    map[identity]weak.Pointer[File]
	listing Listing
	closed  bool
}

// Listing is what the paths lead to.
type Listing struct {
	// Files are in the order of the paths, each once.
	Files []*File
	// Trouble is why the files of some path are only those last seen.
	Trouble error
	// Skipped says why some files in a directory cannot be opened.
	Skipped []error
}

// NewSet returns an empty set. The timeout is for each question to the storage.
func NewSet(readOnly bool, timeout time.Duration) *Set {
	return &Set{readOnly: readOnly, timeout: timeout, open: map[identity]weak.Pointer[File]{}}
}

// Add adds the path of a file, a block device or a directory. It must come before List.
func (s *Set) Add(path string) error {
	r, err := ask(new(limiter), s.timeout, func() (*root, error) { return s.newRoot(path) })
	if err == nil {
		s.roots = append(s.roots, r)
	}
	return err
}

// Open returns the file at path, which is not listed for that. Unless the set is
// read-only, the error may be blockio.ErrUnsafe.
func (s *Set) Open(path string) (*File, error) {
	calls, _ := s.opening.LoadOrStore(path, new(limiter))
	return ask(calls.(*limiter), s.timeout, func() (*File, error) { return s.getGiven(Absolute(path)) })
}

// getGiven lets no unsafe disk count towards a majority, even for reading.
func (s *Set) getGiven(path string) (*File, error) {
	f, err := s.getNamed(path)
	if err == nil && f.Unsafe() != nil {
		return nil, f.Unsafe()
	}
	return f, err
}

// Owns reports whether a device is one of the set's.
func (s *Set) Owns(dev blockio.Device) bool {
	switch d := dev.(type) {
	case *File:
		return d.set == s
	case *Late:
		return d.set == s
	}
	return false
}

// Admit makes a file that is about to appear in the directory the set's own.
func (s *Set) Admit(f *File) {
	s.mu.Lock()
	defer s.mu.Unlock()
	f.set, s.open[f.id] = s, weak.Make(f)
	f.where.Store(&location{f.Path(), true})
	f.mu.Lock()
	defer f.mu.Unlock()
	f.named = nil
}

func (s *Set) getNamed(path string) (*File, error) {
	f, err := s.get(path, false)
	if err == nil {
		f.addName(path)
	}
	return f, err
}

// get opens the file at path, unless it is open.
func (s *Set) get(path string, listed bool) (*File, error) {
	st, err := stat(unix.AT_FDCWD, path, 0)
	if err != nil {
		return nil, err
	}
	if known := s.known(st.identity); known != nil && known.sound() {
		return known, nil
	}
	f, err := s.openFile(path)
	if err != nil {
		return nil, err
	}
	f.set = s
	f.where.Store(&location{path, listed})
	// The path may have led elsewhere by the time of the open, and others open too.
	for {
		known := s.known(f.id)
		if known != nil && known.sound() {
			return known, f.Close()
		}
		if done, err := s.replace(known, f); err != nil {
			return nil, errors.Join(err, f.Close())
		} else if done {
			return f, nil
		}
	}
}

func (s *Set) known(id identity) *File {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.open[id].Value()
}

// replace records f, if old is still what has its identity.
func (s *Set) replace(old, f *File) (done bool, err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.closed {
		return false, os.ErrClosed
	}
	if done = s.open[f.id].Value() == old; done {
		s.open[f.id] = weak.Make(f)
	}
	return done, nil
}

// sound reports whether f's inode number is still its own. A new file can get
// that of one which was closed, or which an NFS server has removed.
func (f *File) sound() bool {
	_, err := statOpen(f.File, 0)
	return !errors.Is(err, unix.ESTALE) && !errors.Is(err, os.ErrClosed)
}

func (s *Set) openFile(path string) (*File, error) {
	var file *blockio.File
	var err, denied error
	if !s.readOnly {
		file, err = blockio.Open(path, blockio.ReadWrite)
		if errors.Is(err, os.ErrPermission) || errors.Is(err, unix.EROFS) || errors.Is(err, blockio.ErrUnsafe) {
			denied = err
		}
	}
	if s.readOnly || denied != nil {
		file, err = blockio.Open(path, blockio.ReadOnly)
	}
	if err != nil {
		return nil, err
	}
	f, err := adopt(file, path)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	f.Denied = denied
	return f, nil
}

// List returns what the paths lead to now.
func (s *Set) List() Listing {
	<-s.lister.Start(s.list)
	return s.Last()
}

// Last returns the latest listing, without I/O.
func (s *Set) Last() Listing {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.listing
}

func (s *Set) list() {
	var roots sync.WaitGroup
	for _, r := range s.roots {
		roots.Go(func() { r.list(s) })
	}
	roots.Wait()

	var listing Listing
	places := map[*File]location{}
	for _, r := range s.roots {
		for _, e := range r.entries {
			first, seen := places[e.file]
			if !seen {
				listing.Files = append(listing.Files, e.file)
			}
			if !seen || first.listed && r.dir == nil {
				places[e.file] = location{e.path, r.dir != nil}
			}
		}
		if listing.Skipped = append(listing.Skipped, r.skipped...); r.trouble != nil {
			listing.Trouble = cmp.Or(listing.Trouble, fmt.Errorf("%s: %w", r.path, r.trouble))
		}
	}
	for f, place := range places {
		f.where.Store(&place)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.listing = listing
	maps.DeleteFunc(s.open, func(_ identity, f weak.Pointer[File]) bool { return f.Value() == nil })
}

// Directory returns the path of the set's directory, if it has just one.
func (s *Set) Directory() (path string, ok bool) {
	dirs := slices.DeleteFunc(slices.Clone(s.roots), func(r *root) bool { return r.dir == nil })
	if len(dirs) != 1 || dirs[0].domain {
		return "", false
	}
	return dirs[0].path, true
}

// Close closes every file.
func (s *Set) Close() (err error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	for _, pointer := range s.open {
		if f := pointer.Value(); f != nil {
			if closing := f.Close(); !errors.Is(closing, os.ErrClosed) {
				err = cmp.Or(err, closing)
			}
		}
	}
	for _, r := range s.roots {
		if r.dir != nil {
			err = cmp.Or(err, r.dir.Close())
		}
	}
	return err
}
