package blockio

import (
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
