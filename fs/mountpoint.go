package fs

import (
	"crypto/sha256"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"syscall"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/fuseconn"
	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

// resolve returns a path as the mount table spells it. It does not look into a
// mount at that path, which may be dead.
func resolve(path string) (string, error) {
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

// CheckMountpoint returns the error that Mount would give for the mountpoint.
// Like Mount, it first takes away a leasefs mount whose daemon has died.
func CheckMountpoint(mountpoint string) error {
	_, release, err := claimMountpoint(mountpoint)
	release()
	return err
}

// claimMountpoint keeps other mounts off it until release, which is never nil.
func claimMountpoint(mountpoint string) (path string, release func(), err error) {
	release = func() {}
	if path, err = resolve(mountpoint); err == nil {
		release, err = lockMountpoint(path)
	}
	if err == nil {
		err = clearDeadMount(path)
	}
	if err == nil {
		err = checkEmpty(path)
	}
	switch {
	case errors.Is(err, os.ErrNotExist):
		err = fmt.Errorf("%w: mountpoint %s does not exist; make it with mkdir", lease.ErrInvalid, mountpoint)
	case errors.Is(err, syscall.ENOTDIR):
		err = fmt.Errorf("%w: mountpoint %s is not a directory", lease.ErrInvalid, mountpoint)
	}
	return path, release, err
}

// lockMountpoint locks the path's byte of a file in the run directory. Any user
// could lock the mountpoint itself, and so keep every mount from it.
func lockMountpoint(path string) (unlock func(), err error) {
	dir, err := shared.RunDir()
	if err != nil {
		return func() {}, nil // browsing needs none, and joining will say so
	}
	file, err := os.OpenFile(filepath.Join(dir, "mountpoints"), os.O_RDWR|os.O_CREATE, 0o600)
	if err != nil {
		return func() {}, fmt.Errorf("locking the mountpoint: %v", err) // not wrapped: the errno is not about the mountpoint
	}
	namespace, _ := os.Readlink("/proc/self/ns/mnt")
	digest := sha256.Sum256([]byte(namespace + path))
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: int64(binary.BigEndian.Uint64(digest[:]) >> 2), Len: 1}
	if err = unix.FcntlFlock(file.Fd(), unix.F_OFD_SETLK, &lock); err == unix.EAGAIN {
		err = fmt.Errorf("%w: another leasefs is mounting on %s already", lease.ErrInvalid, path)
	}
	return func() { file.Close() }, err
}

func clearDeadMount(path string) error {
	m, err := fuseconn.Find(path)
	if err != nil || m == nil || m.FSType != fuseconn.Type {
		return err
	}
	if !disconnected(syscall.Statfs(path, new(syscall.Statfs_t))) {
		return fmt.Errorf("%w: %s is mounted on %s already", lease.ErrInvalid, m.Source, path)
	}
	return fuseconn.Detach(path)
}

func disconnected(err error) bool {
	return errors.Is(err, syscall.ENOTCONN) || errors.Is(err, syscall.ECONNABORTED)
}

func checkEmpty(path string) error {
	dir, err := os.OpenFile(path, os.O_RDONLY|syscall.O_DIRECTORY, 0)
	if err != nil {
		return err
	}
	defer dir.Close()
	names, err := dir.Readdirnames(1)
	if err == nil {
		return fmt.Errorf("%w: mountpoint %s is not empty: it has %q", lease.ErrInvalid, path, names[0])
	}
	if err == io.EOF {
		return nil
	}
	return err
}
