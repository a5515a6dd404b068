package holders

import (
	"errors"
	"os"
	"path/filepath"
	"sync"

	"golang.org/x/sys/unix"
)

// Pins tell every lockspace on the machine which files belong to a job that is
// being stopped. A job may hold leases in several, and the signal for one can
// close the descriptors of all while its children live on.
//
// A pin is a byte lock in a common file, so it cannot outlast those who set it.
type Pins struct {
	files *os.File // has a byte for each file
	jobs  *os.File // has one for each job and file

	requests *os.File // has those of requests again, for earlier releases
}

// OpenPins opens the common files. After an error the result is still fit for
// use: it sets no pins, and takes every file for pinned.
func OpenPins(runDir string) (*Pins, error) {
	open := func(name string) (*os.File, error) {
		return os.OpenFile(filepath.Join(runDir, name), os.O_RDWR|os.O_CREATE, 0o600)
	}
	files, err := open("pins")
	if err != nil {
		return &Pins{}, err
	}
	jobs, err := open("jobs")
	if err != nil {
		return &Pins{}, errors.Join(err, files.Close())
	}
	requests, err := open("requests")
	if err != nil {
		return &Pins{}, errors.Join(err, files.Close(), jobs.Close())
	}
	return &Pins{files, jobs, requests}, nil
}

// Close closes the common files.
func (p *Pins) Close() error {
	if p.files == nil {
		return nil
	}
	return errors.Join(p.files.Close(), p.jobs.Close(), p.requests.Close())
}

// file is a resource on some mount.
type file struct{ device, inode uint64 }

// byte gives each file its own: FUSE device numbers have 20 bits, and our inode
// numbers fewer than 40.
func (f file) byte() int64 { return int64(unix.Minor(f.device))<<40 | int64(f.inode%(1<<40)) }

// The bytes of a job are together and in the order of inodes, since the kernel
// merges adjacent locks, and walks through all the others at every call.
const (
	minorBits = 17
	inodeBits = 63 - jobBits - minorBits
)

func (j job) firstByte() int64 { return int64(j) << (minorBits + inodeBits) }

// inJob is the file's place among the bytes of a job.
func (f file) inJob() int64 {
	return int64(unix.Minor(f.device)%(1<<minorBits))<<inodeBits | int64(f.inode%(1<<inodeBits))
}

// locked errs towards true.
func locked(in *os.File, first, last int64) bool {
	lock := unix.Flock_t{Type: unix.F_WRLCK, Start: first, Len: last - first + 1}
	return unix.FcntlFlock(in.Fd(), unix.F_OFD_GETLK, &lock) != nil || lock.Type != unix.F_UNLCK
}

// Pinned reports whether a file's lease must not be given up yet.
func (p *Pins) Pinned(device, inode uint64) bool {
	at := file{device, inode}.byte()
	return locked(p.files, at, at)
}

// pinnedFor reports whether the job has any of the files, given by inJob and sorted.
func (p *Pins) pinnedFor(j job, files []int64) bool {
	n := len(files)
	if n == 0 || p.jobs == nil || !locked(p.jobs, j.firstByte()+files[0], j.firstByte()+files[n-1]) {
		return false
	}
	return n == 1 || p.pinnedFor(j, files[:n/2]) || p.pinnedFor(j, files[n/2:])
}

// Pinner sets the pins of all of a lockspace's trackers in one process.
type Pinner struct {
	own *Pins
	all *Pins // a file does not show its own locks

	mu    sync.Mutex
	users map[pinByte]int
}

type pinByte struct {
	in *os.File
	at int64
}

// NewPinner is like OpenPins in its errors.
func NewPinner(runDir string) (*Pinner, error) {
	own, ownErr := OpenPins(runDir)
	all, allErr := OpenPins(runDir)
	return &Pinner{own: own, all: all, users: map[pinByte]int{}}, errors.Join(ownErr, allErr)
}

// Files keep the pins in place after this process has died, for as long as
// another has them open.
func (p *Pinner) Files() []*os.File { return []*os.File{p.own.files, p.own.jobs, p.own.requests} }

// Close closes the common files.
func (p *Pinner) Close() error { return errors.Join(p.own.Close(), p.all.Close()) }

// count adds a user to a pin, or takes one away. It ignores errors: stopping must
// go ahead regardless.
func (p *Pinner) count(j job, f file, change int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	bytes := []pinByte{{p.own.jobs, j.firstByte() + f.inJob()}, {p.own.files, f.byte()}}
	if j >= requestJobs {
		bytes = append(bytes, pinByte{p.own.requests, f.firstRequestByte() + int64(j-requestJobs)})
	}
	for _, b := range bytes {
		lock := unix.Flock_t{Type: unix.F_RDLCK, Start: b.at, Len: 1}
		if p.users[b] += change; p.users[b] == 0 {
			delete(p.users, b)
			lock.Type = unix.F_UNLCK
		} else if p.users[b] != change {
			continue // it is set already
		}
		_ = unix.FcntlFlock(b.in.Fd(), unix.F_OFD_SETLK, &lock)
	}
}
