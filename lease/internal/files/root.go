package files

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"
	"weak"

	"github.com/leasefs/leasefs/blockio"
	"golang.org/x/sys/unix"
)

// root is one of a set's paths.
type root struct {
	path string
	// dir pins a directory, so that its identity is nobody else's.
	dir    *os.File
	id     identity
	domain bool // the directory is an oVirt file domain
	calls  limiter

	// Set.list's own.
	entries []entry
	skipped []error
	trouble error
	last    weak.Pointer[File] // that a file's path led to
}

type entry struct {
	path string
	file *File
}

func (s *Set) newRoot(given string) (*root, error) {
	st, err := statPath(given)
	if err != nil {
		return nil, err
	}
	r := &root{path: Absolute(given), id: st.identity}
	if st.kind != unix.S_IFDIR {
		f, err := s.getNamed(r.path)
		r.entries, r.last = []entry{{r.path, f}}, weak.Make(f)
		return r, err
	}
	metadata, err := stat(unix.AT_FDCWD, r.path+"/dom_md", 0)
	r.domain = err == nil && metadata.kind == unix.S_IFDIR
	r.dir, err = os.Open(r.path)
	return r, err
}

// list leaves the entries as they were, if there is trouble.
func (r *root) list(s *Set) {
	if r.id.block {
		return
	}
	entries, skipped, err := r.read(s)
	if err == nil && r.dir != nil && r.lacksAny(entries) {
		// A file that is renamed during a listing can be missed under both names.
		first := entries
		entries, skipped, err = r.read(s)
		paths := make(map[string]bool, len(entries))
		for _, e := range entries {
			paths[e.path] = true
		}
		// But one whose name is another's now must not stand beside its successor.
		entries = append(entries, slices.DeleteFunc(first, func(e entry) bool { return paths[e.path] })...)
	}
	if r.trouble = err; err == nil {
		r.entries, r.skipped = entries, skipped
	}
	if r.dir == nil && len(r.entries) > 0 {
		r.last = weak.Make(r.entries[0].file)
	}
}

func (r *root) lacksAny(entries []entry) bool {
	have := make(map[*File]bool, len(entries))
	for _, e := range entries {
		have[e.file] = true
	}
	return slices.ContainsFunc(r.entries, func(e entry) bool { return !have[e.file] })
}

func (r *root) read(s *Set) (entries []entry, skipped []error, err error) {
	paths, err := ask(&r.calls, s.timeout, r.paths)
	if absent(err) && r.dir == nil {
		entries, err = r.renamed(s)
		return entries, nil, err
	} else if absent(err) {
		return nil, nil, nil
	} else if err != nil {
		return nil, nil, err
	}
	for _, path := range paths {
		f, err := ask(&r.calls, s.timeout, func() (*File, error) { return r.get(s, path) })
		known := func(e entry) bool { return e.path == path }
		switch {
		case err == nil:
			entries = append(entries, entry{path, f})
		case absent(err), errors.Is(err, blockio.ErrNotStorage):
		case errors.Is(err, blockio.ErrTimeout), errors.Is(err, blockio.ErrPending), slices.ContainsFunc(r.entries, known):
			return nil, nil, err
		default:
			skipped = append(skipped, err)
		}
	}
	return entries, skipped, nil
}

func (r *root) get(s *Set, path string) (*File, error) {
	if r.dir == nil {
		return s.getNamed(path)
	}
	return s.get(path, true)
}

// renamed returns the file that the path last led to, if that is still in its directory.
func (r *root) renamed(s *Set) ([]entry, error) {
	f := r.last.Value()
	if f == nil {
		return nil, nil
	}
	err := r.calls.run(s.timeout, f.follow)
	if errors.Is(err, ErrRemoved) {
		return nil, nil
	}
	return []entry{{f.Path(), f}}, err
}

// paths returns those that may be storage.
func (r *root) paths() ([]string, error) {
	st, err := statPath(r.path)
	switch {
	case err != nil || r.dir == nil:
		return []string{r.path}, err
	case st.identity != r.id:
		return nil, unix.ENOENT // the share is gone, and this is what lay beneath it
	case r.domain:
		return r.domainPaths()
	}
	return readDir(r.path, mayBeStorage)
}

// domainPaths passes over the disk images, which are large and written by guests.
func (r *root) domainPaths() ([]string, error) {
	paths := []string{r.path + "/dom_md/ids", r.path + "/dom_md/leases", r.path + "/dom_md/xleases"}
	images, err := readDir(r.path+"/images", os.DirEntry.IsDir)
	for i := 0; i < len(images) && (err == nil || absent(err)); i++ {
		var leases []string
		leases, err = readDir(images[i], func(e os.DirEntry) bool { return strings.HasSuffix(e.Name(), ".lease") })
		paths = append(paths, leases...)
	}
	if absent(err) {
		err = nil
	}
	return paths, err
}

func mayBeStorage(e os.DirEntry) bool { return e.Type()&^(os.ModeSymlink|os.ModeDevice) == 0 }

// readDir passes over hidden names: files being made or removed, by us or by NFS.
func readDir(dir string, wanted func(os.DirEntry) bool) (paths []string, err error) {
	if _, err := stat(unix.AT_FDCWD, dir, 0); err != nil { // drops a stale listing from the cache
		return nil, err
	}
	entries, err := os.ReadDir(dir)
	for _, e := range entries {
		if e.Name()[0] != '.' && wanted(e) {
			paths = append(paths, dir+"/"+e.Name())
		}
	}
	return paths, err
}

// CheckDirectory fails if the set's directory is no longer at its path. A file
// made there would be this host's alone.
func (s *Set) CheckDirectory() error {
	for _, r := range s.roots {
		if r.dir == nil {
			continue
		}
		st, err := ask(&r.calls, s.timeout, func() (status, error) { return statPath(r.path) })
		if absent(err) || err == nil && st.identity != r.id {
			return fmt.Errorf("%s is no longer the directory that was opened; is the share mounted?", r.path)
		} else if err != nil {
			return err
		}
	}
	return nil
}
