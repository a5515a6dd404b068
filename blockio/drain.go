package blockio

import (
	"fmt"
	"os"
	"slices"

	"golang.org/x/sys/unix"
)

// Drain returns once no direct write of this machine's killed processes can land
// on the file any more. It has no deadline.
//
// Elsewhere a process cannot end before its writes have. These network file
// systems let it, but make a cached read wait for all direct I/O on the file.
func (f *File) Drain() error {
	return f.withFD(func(fd int) error {
		var st unix.Statfs_t
		network := []uint32{unix.NFS_SUPER_MAGIC, unix.CIFS_SUPER_MAGIC, unix.SMB2_SUPER_MAGIC, unix.CEPH_SUPER_MAGIC}
		if err := unix.Fstatfs(fd, &st); err != nil || f.isDevice || !slices.Contains(network, uint32(st.Type)) {
			return err
		}
		cached, err := os.Open(fmt.Sprint("/proc/self/fd/", fd))
		if err != nil {
			return err
		}
		defer cached.Close()
		_, err = cached.Read(make([]byte, 1))
		return err
	})
}
