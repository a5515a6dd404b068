// Package shared has what the daemon and its guards use to work together:
// common memory, one clock, and a directory that outlives them all.
package shared

import (
	"errors"
	"os"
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
