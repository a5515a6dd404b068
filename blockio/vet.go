package blockio

import (
	"errors"
	"fmt"

	"github.com/moby/sys/mountinfo"
)

// ErrUnsafe is returned on opening storage for writing, or staging a file, where
// two hosts could both win a lease: this host has its own cache or copy of it, or
// gives up on writes that may yet land. Its particulars name the cure.
var ErrUnsafe = errors.New("unsafe for leases")

// refusal takes text, not errors: callers would mistake an errno for the open's.
func refusal(cause, cure string) error { return fmt.Errorf("%w: %s; %s", ErrUnsafe, cause, cure) }

// machine is where the kernel tells what lies beneath some storage.
type machine struct {
	sys, dev string
	mounts   func(mountinfo.FilterFunc) ([]*mountinfo.Info, error)
	targets  func(device uint64) ([]string, error)
}

var thisMachine = machine{sys: "/sys", dev: "/dev", mounts: mountinfo.GetMounts, targets: mapperTargets}

// noFD stands for a descriptor that the caller does not have.
const noFD = -1

// vetFile judges the regular file at path without opening it for writing, which
// on an overlay would make a copy.
func (m machine) vetFile(path string) (fileSystem, error) {
	fs, err := m.fileSystemAt(path)
	if err == nil {
		err = m.vetFileSystem(fs)
	}
	if err == nil && fs.layered() {
		err = vetLayer(path)
	}
	return fs, err
}

// vetNewFile judges a file that this process has just made.
func (m machine) vetNewFile(fd int) (fileSystem, error) {
	fs, err := m.fileSystemOf(fd)
	if err == nil {
		err = m.vetFileSystem(fs)
	}
	if err == nil && fs.layered() {
		err = markOriginal(fd)
	}
	return fs, err
}
