package blockio

import (
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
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

// fileSystem is what a file lies on.
type fileSystem struct {
	kind   string // as in the mount table, or empty if it is none that matters here
	device uint64
	mount  *mountinfo.Info // nil if it is not needed, or not in our namespace
}

const zfsMagic = 0x2fc12fc1

var kindsByMagic = map[uint32]string{
	unix.EXT4_SUPER_MAGIC: "ext4", unix.XFS_SUPER_MAGIC: "xfs", unix.BTRFS_SUPER_MAGIC: "btrfs",
	unix.F2FS_SUPER_MAGIC: "f2fs", zfsMagic: "zfs", unix.TMPFS_MAGIC: "tmpfs", unix.RAMFS_MAGIC: "ramfs",
	unix.OVERLAYFS_SUPER_MAGIC: "overlay", unix.NFS_SUPER_MAGIC: "nfs",
	unix.CIFS_SUPER_MAGIC: "cifs", unix.SMB2_SUPER_MAGIC: "cifs", unix.CEPH_SUPER_MAGIC: "ceph",
}

func (fs fileSystem) is(kinds ...string) bool { return slices.Contains(kinds, fs.kind) }

// local reports whether only this kernel can have it mounted, so that every way
// to a file there passes the same caches.
func (fs fileSystem) local() bool {
	return fs.is("ext2", "ext3", "ext4", "xfs", "btrfs", "f2fs", "zfs", "tmpfs", "ramfs")
}

// layered reports whether it copies a file on the first write.
func (fs fileSystem) layered() bool {
	return fs.is("overlay", "aufs", "fuse.fuse-overlayfs", "fuse.unionfs", "fuse.unionfs-fuse")
}

func (fs fileSystem) nfs() bool { return fs.is("nfs", "nfs4") }

func (fs fileSystem) networked() bool { return fs.nfs() || fs.is("cifs", "smb3", "ceph") }

func (m machine) fileSystemAt(path string) (fileSystem, error) {
	fd, err := unix.Open(path, unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return fileSystem{}, err
	}
	defer unix.Close(fd)
	return m.fileSystemOf(fd)
}

func (m machine) fileSystemOf(fd int) (fileSystem, error) {
	var about unix.Statfs_t
	var st unix.Statx_t
	if err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st); err != nil {
		return fileSystem{}, err
	}
	_ = unix.Fstatfs(fd, &about) // the mount table can still tell
	fs := fileSystem{kind: kindsByMagic[uint32(about.Type)], device: unix.Mkdev(st.Dev_major, st.Dev_minor)}
	if fs.local() || fs.layered() {
		return fs, nil
	}
	return m.withMount(fs), nil
}

// withMount adds what the mount table has on the device, if anything.
func (m machine) withMount(fs fileSystem) fileSystem {
	mounts, _ := m.mounts(func(i *mountinfo.Info) (skip, stop bool) {
		found := unix.Mkdev(uint32(i.Major), uint32(i.Minor)) == fs.device
		return !found, found
	})
	if len(mounts) > 0 {
		fs.kind, fs.mount = mounts[0].FSType, mounts[0]
	}
	return fs
}

func (m machine) vetFileSystem(fs fileSystem) error {
	switch {
	case fs.nfs(), fs.is("cifs", "smb3"):
		return fs.vetHard()
	case fs.is("fuse.rclone", "fuse.s3fs", "fuse.gcsfuse"):
		return refusal(fmt.Sprintf("%s is a %s mount, where each host writes to its own copy of a file", fs.mount.Mountpoint, fs.kind), "use NFS or a shared disk")
	case !fs.local() && unix.Major(fs.device) != 0:
		return m.vetDevice(fs.device, noFD) // a cluster file system is as good as its disk
	}
	return nil
}

// vetHard refuses a mount that gives up on a write. The server may still carry
// it out, and nothing tells the host when it no longer can.
func (fs fileSystem) vetHard() error {
	if fs.mount == nil {
		return refusal(fmt.Sprintf("its %s mount is not in /proc/self/mountinfo, and may be a soft one", fs.kind), "mount the share where leasefs runs, with -o hard")
	}
	for option := range strings.SplitSeq(fs.mount.VFSOptions, ",") {
		if option == "soft" || option == "softerr" {
			return refusal(fmt.Sprintf("%s is a soft %s mount, where a write that has failed may still land", fs.mount.Mountpoint, fs.kind), "unmount it, and mount it with -o hard")
		}
	}
	return nil
}
