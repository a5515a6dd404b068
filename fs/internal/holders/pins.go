package holders

import (
	"errors"
	"os"
	"path/filepath"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// Pins tell every lockspace on the machine which files belong to a job that is
// being stopped. A job may hold leases in several, and the signal for one can
// close the descriptors of all while its children live on.
//
// A pin is a byte lock in one common file, so it ends with whoever set it.
type Pins struct {
	file *os.File
}

// OpenPins opens the common file, with no pins of its own.
func OpenPins(runDir string) (*Pins, error) {
	file, err := os.OpenFile(filepath.Join(runDir, "pins"), os.O_RDWR|os.O_CREATE, 0o600)
	return &Pins{file}, err
}

// Close takes away the pins that were set through p.
func (p *Pins) Close() error { return p.file.Close() }

// byteOf gives each file of each mount its own byte: FUSE device numbers have
// 20 bits, and our inode numbers fewer than 40.
func byteOf(kind int16, device, inode uint64) *unix.Flock_t {
	return &unix.Flock_t{Type: kind, Start: int64(unix.Minor(device))<<40 | int64(inode%(1<<40)), Len: 1}
}

func (p *Pins) pin(files []proc.File) (err error) {
	for _, f := range files {
		if Holding(f.Flags) {
			err = errors.Join(err, unix.FcntlFlock(p.file.Fd(), unix.F_OFD_SETLK, byteOf(unix.F_RDLCK, f.Device, f.Inode)))
		}
	}
	return err
}

// Pinned reports whether a file's lease must not be given up yet.
func (p *Pins) Pinned(device, inode uint64) bool {
	lock := byteOf(unix.F_WRLCK, device, inode)
	return unix.FcntlFlock(p.file.Fd(), unix.F_OFD_GETLK, lock) != nil || lock.Type != unix.F_UNLCK
}
