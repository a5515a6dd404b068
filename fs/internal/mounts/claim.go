package mounts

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
	"github.com/leasefs/leasefs/lease"
	"golang.org/x/sys/unix"
)

// Claim clears a mountpoint of a dead mount, and keeps other mounts off it
// until release, which is never nil.
func Claim(mountpoint string) (path string, release func(), err error) {
	release = func() {}
	if path, err = Resolve(mountpoint); err == nil {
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
	m, err := Find(path)
	if err != nil || m == nil || m.FSType != Type {
		return err
	}
	if !Disconnected(syscall.Statfs(path, new(syscall.Statfs_t))) {
		return fmt.Errorf("%w: %s is mounted on %s already", lease.ErrInvalid, m.Source, path)
	}
	return Detach(path)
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
