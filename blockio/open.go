package blockio

import (
	"errors"
	"fmt"
	"math"
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// Mode says how to open storage.
type Mode int

const (
	// ReadOnly refuses writes, and works on a read-only device.
	ReadOnly Mode = iota
	// ReadWrite shares the storage with other openers.
	ReadWrite
	// Exclusive is ReadWrite, but fails with EBUSY on a block device that this
	// machine has mounted or built another device on.
	Exclusive
)

// Open opens an existing file or block device and detects its sector size.
func Open(path string, mode Mode) (*File, error) {
	// Look before opening: opening a FIFO blocks, and a watchdog would be armed.
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	kind := st.Mode & unix.S_IFMT
	if kind != unix.S_IFREG && kind != unix.S_IFBLK {
		return nil, &os.PathError{Op: "open", Path: path, Err: ErrNotStorage}
	}
	flags := unix.O_RDWR
	if mode == ReadOnly {
		flags = unix.O_RDONLY
	} else if mode == Exclusive && kind == unix.S_IFBLK {
		flags |= unix.O_EXCL
	}
	f, err := open(path, path, flags)
	if err != nil {
		return nil, err
	}
	measure := f.measureFile
	if kind == unix.S_IFBLK {
		measure, f.isDevice = f.measureDevice, true
	}
	if err := f.withFD(measure); err != nil {
		f.Close()
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	return f, nil
}

// open opens name, which messages call path.
func open(name, path string, flags int) (*File, error) {
	fd, err := unix.Open(name, flags|unix.O_DIRECT|unix.O_DSYNC|unix.O_CLOEXEC, 0o666)
	if err == unix.EINVAL {
		err = ErrNoDirectIO
	}
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f := &File{path: path, file: os.NewFile(uintptr(fd), path), readOnly: flags&unix.O_ACCMODE == unix.O_RDONLY}
	f.capacity.Store(math.MaxInt64)
	f.syscall = f.transfer
	return f, nil
}

func (f *File) measureDevice(fd int) error {
	size, err := unix.IoctlGetUint32(fd, unix.BLKSSZGET)
	if err != nil {
		return err
	}
	if err := f.measureCapacity(fd); err != nil {
		return err
	}
	return f.setSectorSize(size)
}

func (f *File) measureCapacity(fd int) error {
	size, err := unix.Seek(fd, 0, unix.SEEK_END)
	if err == nil {
		f.capacity.Store(size)
	}
	return err
}

// SyscallConn gives access to the descriptor, for asking about the file itself.
func (f *File) SyscallConn() (syscall.RawConn, error) { return f.file.SyscallConn() }

func (f *File) measureFile(fd int) error {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &st)
	if err == nil && st.Mask&unix.STATX_DIOALIGN != 0 {
		if st.Dio_offset_align == 0 {
			// The file system accepted the flag and would cache all the same.
			return ErrNoDirectIO
		}
		return f.setSectorSize(st.Dio_offset_align)
	}
	// Older kernels and network file systems do not tell, so try a small read.
	if _, err := unix.Pread(fd, aligned(512), 0); errors.Is(err, unix.EINVAL) {
		return f.setSectorSize(4096)
	}
	return f.setSectorSize(512)
}

func (f *File) setSectorSize(size uint32) error {
	switch {
	case size <= 512:
		f.sectorSize = 512
	case size <= 4096:
		f.sectorSize = 4096
	default:
		return fmt.Errorf("its sectors are %d bytes; the limit is 4096", size)
	}
	return nil
}
