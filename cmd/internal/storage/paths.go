// Package storage goes from the paths that a user names to the lockspaces of a
// mount. It makes what is missing, unless that may be a share that is not mounted.
package storage

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/leasefs/leasefs/cmd/internal/exit"
	"github.com/leasefs/leasefs/cmd/internal/plain"
	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

const (
	// maxPaths is for operands, each of which is looked at every second. A directory may have more files.
	maxPaths = 1024
	// maxPathLength is the kernel's.
	maxPathLength = 4095
)

// CheckPaths wants at least one, and says how if there is none.
func CheckPaths(paths []string, how string) error {
	if len(paths) == 0 || slices.Contains(paths, "") {
		return exit.Usage(how)
	}
	return CheckPathLimits(paths)
}

func CheckPathLimits(paths []string) error {
	if len(paths) > maxPaths {
		return exit.Usage(fmt.Sprintf("%d storage paths; the limit is %d, so name their directory instead", len(paths), maxPaths))
	}
	for _, path := range paths {
		if len(path) > maxPathLength {
			return exit.Usage(fmt.Sprintf("the path %.40q... is %d bytes; the limit is %d", path, len(path), maxPathLength))
		}
	}
	return nil
}

func errMissing(path string) error {
	return fmt.Errorf("%s: %w: it does not exist; is the storage attached, or the share mounted?", plain.Text(path), lease.ErrNotLockspace)
}

// ExplainMissing gives storage that is not there the status that mount gives it. Other
// errors stand, since some of a lockspace's disks may be missing.
func ExplainMissing(err error, paths []string) error {
	if !errors.Is(err, os.ErrNotExist) || errors.Is(err, lease.ErrNotLockspace) {
		return err
	}
	for _, path := range paths {
		if _, missing := os.Stat(path); errors.Is(missing, os.ErrNotExist) {
			return errMissing(path)
		}
	}
	return err
}

// CheckApart is for a copy from files and devices to others.
func CheckApart(from, to []string) error {
	for _, old := range from {
		source, err := os.Stat(old)
		if err != nil {
			continue // a minority may be missing
		} else if source.IsDir() {
			return exit.Usage(fmt.Sprintf("%s is a directory; name the file of one lockspace in it", old))
		}
		for _, path := range to {
			if target, err := os.Stat(path); err == nil && os.SameFile(source, target) {
				return exit.Usage(fmt.Sprintf("%s is both old and new storage; a lockspace is not converted in place", path))
			}
		}
	}
	return nil
}

// realParent does not use filepath.Dir, which drops "link/.." unresolved.
func realParent(path string) (string, error) {
	dir, _ := filepath.Split(path)
	return realPath(cmp.Or(dir, "."))
}

func realPath(path string) (string, error) {
	// Links first: ".." after a link is not where Abs would put it.
	path, err := filepath.EvalSymlinks(path)
	if err != nil || filepath.IsAbs(path) {
		return path, err
	}
	cwd, err := unix.Getwd()
	return filepath.Join(cwd, path), err
}

func IsDirectory(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}

func within(path, dir string) bool { return path == dir || strings.HasPrefix(path, dir+"/") }
