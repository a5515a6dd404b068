// Package shared has what the daemon and its guards use to work together:
// common memory, one clock, and a directory that outlives them all.
package shared

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Now is the clock of every deadline. It counts suspension.
func Now() time.Duration {
	var ts unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &ts) // the engine has already relied on it
	return time.Duration(ts.Nano())
}

// Memory is a file, mapped.
type Memory struct {
	File  *os.File
	bytes []byte
}

// Map maps the first size bytes of a file, which it takes over even if it fails.
func Map(file *os.File, size uintptr) (Memory, error) {
	bytes, err := unix.Mmap(int(file.Fd()), 0, int(size), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_SHARED)
	if err != nil {
		file.Close()
	}
	return Memory{file, bytes}, err
}

// Start returns the address of the first byte. What is stored there must hold no pointers.
func (m Memory) Start() unsafe.Pointer { return unsafe.Pointer(&m.bytes[0]) }

// Close unmaps the file and closes it. Nothing may use the memory afterwards.
func (m Memory) Close() error { return errors.Join(unix.Munmap(m.bytes), m.File.Close()) }

// RunDir returns this user's directory for state that must last until a reboot.
func RunDir() (string, error) {
	uid := os.Geteuid()
	dirs := []string{fmt.Sprint("/dev/shm/leasefs-", uid)}
	if dir := os.Getenv("LEASEFS_RUN_DIR"); dir != "" {
		dirs = []string{dir}
	} else if uid == 0 {
		dirs = append([]string{"/run/leasefs"}, dirs...)
	}
	var failures []error
	for _, dir := range dirs {
		err := makePrivate(dir, uid)
		if err == nil {
			return filepath.Abs(dir)
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("there is no directory for run-time state; name one in LEASEFS_RUN_DIR: %w", errors.Join(failures...))
}

// makePrivate insists that nobody else can write there: its files say whom to kill.
func makePrivate(dir string, uid int) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != uid || info.Mode()&0o022 != 0 {
		return fmt.Errorf("%s is not a directory that only user %d can write", dir, uid)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return &os.PathError{Op: "access", Path: dir, Err: err}
	}
	return nil
}
