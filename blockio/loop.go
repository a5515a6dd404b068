package blockio

import (
	"errors"
	"fmt"

	"golang.org/x/sys/unix"
)

// vetLoop makes a loop device use direct I/O. Without that it goes through the
// page cache of its backing file, whatever its own opener asks for.
func (m machine) vetLoop(d disk, fd int) error {
	if fd == noFD {
		if fd = m.openNode(d); fd != noFD {
			defer unix.Close(fd)
		}
	}
	backing := d.attribute("loop/backing_file")
	local, err := m.vetBacking(backing, fd)
	if err != nil {
		if !errors.Is(err, ErrUnsafe) {
			err = refusal(fmt.Sprintf("it cannot be examined (%v)", err), "use that file itself, or run leasefs where it can be seen")
		}
		return fmt.Errorf("%s is backed by %s, which is %w", d.name(), backing, err)
	}
	direct := func() bool { return d.attribute("loop/dio") == "1" }
	if !direct() {
		_ = unix.IoctlSetInt(fd, unix.LOOP_SET_DIRECT_IO, 1) // the outcome is what counts
	}
	if direct() || local {
		return nil
	}
	return refusal(fmt.Sprintf("%s reads %s through this host's page cache, and direct I/O cannot be switched on", d.name(), backing),
		"use that file itself, or attach it with losetup --direct-io=on and a sector size and offset that its storage allows")
}

// openNode returns noFD if the device has no node that we may open.
func (m machine) openNode(d disk) int {
	path := m.dev + "/" + d.name()
	var st unix.Stat_t
	if unix.Stat(path, &st) != nil || st.Mode&unix.S_IFMT != unix.S_IFBLK || uint64(st.Rdev) != d.number() {
		return noFD
	}
	for _, access := range []int{unix.O_RDWR, unix.O_RDONLY} {
		if fd, err := unix.Open(path, access|unix.O_CLOEXEC, 0); err == nil {
			return fd
		}
	}
	return noFD
}

// vetBacking judges what a loop device is attached to. The path may be of another
// mount namespace, or removed, so the device's own word counts first.
func (m machine) vetBacking(path string, loopFD int) (local bool, err error) {
	var st unix.Stat_t
	err = unix.Stat(path, &st)
	if info, unknown := unix.IoctlLoopGetStatus64(loopFD); unknown == nil {
		if info.Rdevice != 0 {
			return false, m.vetDevice(info.Rdevice, noFD)
		}
		if err != nil || uint64(st.Dev) != info.Device || st.Ino != info.Inode {
			return m.vetUnseenFile(info.Device)
		}
	}
	if err != nil {
		return false, err
	}
	if st.Mode&unix.S_IFMT == unix.S_IFBLK {
		return false, m.vetDevice(uint64(st.Rdev), noFD)
	}
	fs, err := m.vetFile(path)
	// An overlay's file that has passed is in the upper layer, which is this host's.
	return fs.local() || fs.layered(), err
}

// vetUnseenFile judges a file of which only the file system's device is known.
func (m machine) vetUnseenFile(device uint64) (local bool, err error) {
	fs := m.withMount(fileSystem{device: device})
	if fs.layered() || fs.mount == nil && unix.Major(device) == 0 {
		return false, errors.New("that path does not lead to it")
	}
	return fs.local(), m.vetFileSystem(fs)
}
