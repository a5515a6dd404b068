package blockio

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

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
