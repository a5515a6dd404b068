package blockio

import (
	"fmt"
	"slices"

	"golang.org/x/sys/unix"
)

// An overlay copies a file from a lower layer when it is opened for writing, so
// that hosts which share the layer would each hold every lease in their own copy.
//
// The kernel cannot be asked whether a file is such a copy. Its handle tells only
// while the inode is cached, if the original had a second link, or lay on a file
// system with no UUID, such as NFS or squashfs. So a file that begins its life as
// storage in the upper layer is marked with its time of birth, which no copy has.
const markAttribute = "user.leasefs.born"

const overlayCure = "put it on a volume or a bind mount, outside the overlay"

var (
	errLowerLayer = refusal("it comes from a lower layer of an overlay file system, so each host would write to its own copy", overlayCure)
	errMaybeCopy  = refusal("it is on an overlay file system, where leasefs did not make it, so it may be this host's own copy of a file in a lower layer", overlayCure)
)

// vetLayer judges a file on an overlay, and causes no copy.
func vetLayer(path string) error {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer unix.Close(fd)
	upper, known := inUpperLayer(fd)
	switch {
	case known && !upper:
		return errLowerLayer
	case known && vetOriginal(fd) != nil && blank(fd):
		return markOriginal(fd) // it has no lockspace that another host could know
	}
	return vetOriginal(fd)
}

// inUpperLayer reads the file's handle, which overlayfs gives from Linux 6.6 on,
// and only if it was mounted with privilege.
func inUpperLayer(fd int) (upper, known bool) {
	const (
		atHandleFID = 0x200
		overlayType = 0xf8 // OVL_FILEID_V1
		flagsAt     = 6    // after three bytes of padding, the version, the magic and the length
		upperFlag   = 1 << 2
	)
	handle, _, err := unix.NameToHandleAt(fd, "", unix.AT_EMPTY_PATH|atHandleFID)
	if err != nil || handle.Type() != overlayType || handle.Size() <= flagsAt {
		return false, false
	}
	return handle.Bytes()[flagsAt]&upperFlag != 0, true
}

func blank(fd int) bool {
	chunk := make([]byte, 1<<20)
	for off := int64(0); ; off += int64(len(chunk)) {
		var err error
		if off, err = unix.Seek(fd, off, unix.SEEK_DATA); err != nil {
			return err == unix.ENXIO
		}
		n, err := unix.Pread(fd, chunk, off)
		if err != nil || slices.ContainsFunc(chunk[:n], func(b byte) bool { return b != 0 }) {
			return false
		}
	}
}

func birth(fd int) (string, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH, unix.STATX_BTIME, &st)
	if err == nil && st.Mask&unix.STATX_BTIME == 0 {
		err = unix.EOPNOTSUPP
	}
	return fmt.Sprintf("%d.%09d", st.Btime.Sec, st.Btime.Nsec), err
}

func markOriginal(fd int) error {
	born, err := birth(fd)
	if err == nil {
		err = unix.Fsetxattr(fd, markAttribute, []byte(born), 0)
	}
	if err == nil {
		err = unix.Fsync(fd)
	}
	if err != nil {
		return refusal(fmt.Sprintf("it is on an overlay file system, and cannot be marked to tell it from a copy (%v)", err), overlayCure)
	}
	return nil
}

func vetOriginal(fd int) error {
	born, err := birth(fd)
	mark := make([]byte, len(born))
	if n, missing := unix.Fgetxattr(fd, markAttribute, mark); err != nil || missing != nil || string(mark[:n]) != born {
		return errMaybeCopy
	}
	return nil
}
