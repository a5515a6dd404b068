// Package mounts deals with the kernel's mount table: claiming a mountpoint,
// attaching and detaching a mount, and finding the one that a path is on.
package mounts

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"syscall"

	"github.com/moby/sys/mountinfo"
)

const subtype = "leasefs"

// Type is the file system type in the mount table.
const Type = "fuse." + subtype

// Resolve returns a path as the mount table spells it. It does not look into a
// mount at that path, which may be dead.
func Resolve(path string) (string, error) {
	const maxLinks = 40
	for range maxLinks {
		abs, err := filepath.Abs(path)
		if err != nil {
			return "", err
		}
		dir, err := filepath.EvalSymlinks(filepath.Dir(abs))
		if err != nil {
			return "", err
		}
		path = filepath.Join(dir, filepath.Base(abs))
		target, err := os.Readlink(path)
		if err != nil {
			return path, nil
		}
		if path = target; !filepath.IsAbs(target) {
			path = filepath.Join(dir, target)
		}
	}
	return "", &os.PathError{Op: "resolve", Path: path, Err: syscall.ELOOP}
}

// Find returns the mount that is uppermost at an absolute path, or nil. It asks
// the mount nothing, so it works on a dead or frozen one.
func Find(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil || len(mounts) == 0 {
		return nil, err
	}
	return mounts[len(mounts)-1], nil
}

// Containing returns the mount that a resolved path is on.
func Containing(path string) (deepest *mountinfo.Info, err error) {
	mounts, err := mountinfo.GetMounts(nil)
	for _, m := range mounts {
		above := strings.HasPrefix(path+"/", strings.TrimSuffix(m.Mountpoint, "/")+"/")
		if above && (deepest == nil || len(m.Mountpoint) >= len(deepest.Mountpoint)) {
			deepest = m
		}
	}
	return deepest, err
}

// Disconnected reports whether an error came from a mount whose daemon has died.
func Disconnected(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}
