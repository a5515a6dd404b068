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
// Unless it is for reading only, it may switch a loop device to direct I/O, and
// may fail with [ErrUnsafe].
func Open(path string, mode Mode) (*File, error) {
	// Look before opening: opening a FIFO blocks, and a watchdog would be armed.
	var st unix.Stat_t
	if err := unix.Stat(path, &st); err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	switch st.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return openFile(path, mode)
	case unix.S_IFBLK:
		return openDevice(path, uint64(st.Rdev), mode)
	}
	return nil, &os.PathError{Op: "open", Path: path, Err: ErrNotStorage}
}

func (mode Mode) access() int {
	if mode == ReadOnly {
		return unix.O_RDONLY
	}
	return unix.O_RDWR
}

func openFile(path string, mode Mode) (*File, error) {
	examine := thisMachine.vetFile
	if mode == ReadOnly {
		examine = thisMachine.fileSystemAt
	}
	fs, err := examine(path)
	if err != nil {
		return nil, &os.PathError{Op: "open", Path: path, Err: err}
	}
	f, err := open(path, path, mode.access())
	if err != nil {
		return nil, err
	}
	return f.prepare("open", func(fd int) error {
		if mode != ReadOnly && fs.layered() {
			// Where the kernel does not tell the layer, the open may just have made a copy.
			if err := vetOriginal(fd); err != nil {
				return err
			}
		}
		return f.measureFile(fd, fs)
	})
}

func openDevice(path string, device uint64, mode Mode) (*File, error) {
	flags := mode.access()
	if mode == Exclusive {
		flags |= unix.O_EXCL
	}
	f, err := open(path, path, flags)
	if err != nil {
		return nil, err
	}
	f.isDevice = true
	return f.prepare("open", func(fd int) error {
		if mode != ReadOnly {
			if err := thisMachine.vetDevice(device, fd); err != nil {
				return err
			}
		}
		return f.measureDevice(fd)
	})
}

// prepare returns f if fn succeeds on its descriptor, and closes it otherwise.
func (f *File) prepare(op string, fn func(fd int) error) (*File, error) {
	if err := f.withFD(fn); err != nil {
		f.Close()
		return nil, &os.PathError{Op: op, Path: f.path, Err: err}
	}
	return f, nil
}

const directFlags = unix.O_DIRECT | unix.O_DSYNC | unix.O_CLOEXEC

// open opens name, which messages call path.
func open(name, path string, flags int) (*File, error) {
	fd, err := unix.Open(name, flags|directFlags, 0o666)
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

// SyscallConn gives access to the descriptor, for asking about the file itself.
func (f *File) SyscallConn() (syscall.RawConn, error) { return f.file.SyscallConn() }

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

// PhysicalSectorSize is the smallest write that a block device makes without
// rewriting its neighbours: 512, or else 4096. A file's is its SectorSize.
func (f *File) PhysicalSectorSize() int {
	var size uint32
	if f.isDevice {
		_ = f.withFD(func(fd int) (err error) { // the logical size stands
			size, err = unix.IoctlGetUint32(fd, unix.BLKPBSZGET)
			return err
		})
	}
	if size > 512 {
		return 4096
	}
	return f.sectorSize
}

func (f *File) measureFile(fd int, fs fileSystem) error {
	if fs.networked() {
		f.share = fs.device
	}
	var st unix.Statx_t
	_ = unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_DIOALIGN, &st) // the mask stays empty
	if size, told := fs.alignment(st); told && size == 0 {
		// The file system accepted the flag and would cache all the same.
		return ErrNoDirectIO
	} else if told {
		return f.setSectorSize(size)
	}
	// Older kernels and network file systems do not tell, so try a small read.
	if _, err := unix.Pread(fd, aligned(512), 0); errors.Is(err, unix.EINVAL) {
		return f.setSectorSize(4096)
	}
	return f.setSectorSize(512)
}

func (fs fileSystem) alignment(st unix.Statx_t) (size uint32, told bool) {
	if fs.nfs() {
		return 512, true // it has no such rule, although newer kernels report the page size
	}
	return st.Dio_offset_align, st.Mask&unix.STATX_DIOALIGN != 0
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
