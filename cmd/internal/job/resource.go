package job

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/leasefs/leasefs/fs"
	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// resource is a name in a directory of a lockspace. Its descriptors are bare, since
// os.File would have the mount polled.
type resource struct {
	dir, status int
	device      uint64
	name        string
	depth       int // of dir, in the lockspace
}

// findResource creates nothing. A lock anywhere else would succeed on all hosts at once.
func findResource(file string) (r *resource, err error) {
	refuse := func(reason string) error {
		return fmt.Errorf("%w: %q is not a leasefs resource: %s", lease.ErrInvalid, file, reason)
	}
	dir, name := filepath.Split(followLinks(file))
	if name == "" {
		return nil, refuse("write MOUNTPOINT/LOCKSPACE/NAME, with no slash after the name")
	}
	r = &resource{name: name, dir: -1, status: -1}
	defer func(r *resource) {
		if err != nil {
			unix.Close(r.dir)
			unix.Close(r.status)
		}
	}(r)
	if r.dir, err = unix.Open(dir+".", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == unix.ENOTDIR {
		return nil, refuse(fmt.Sprintf("%q is not a directory; write MOUNTPOINT/LOCKSPACE/NAME", filepath.Clean(dir)))
	} else if err == unix.ENOENT {
		return nil, refuse("its directory does not exist; is leasefs mounted, and the lockspace's name right?")
	} else if err != nil {
		return nil, err
	}
	if r.dir, err = leaveLockFiles(r.dir); err != nil {
		return nil, err
	}
	if r.device, err = deviceOf(r.dir); err != nil {
		return nil, err
	}
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) {
		return m.FSType != "fuse.leasefs" || unix.Mkdev(uint32(m.Major), uint32(m.Minor)) != r.device, false
	})
	if err != nil {
		return nil, err
	} else if len(mounts) == 0 {
		return nil, refuse("it is not on a leasefs mount, so it would exclude no other host; is leasefs mounted?")
	}
	var st unix.Stat_t
	if r.depth, err = r.openStatus(); err == unix.ENOENT && unix.Fstatat(r.dir, name, &st, 0) == nil && st.Mode&unix.S_IFMT == unix.S_IFDIR {
		return nil, refuse("it is a directory; write MOUNTPOINT/LOCKSPACE/NAME")
	}
	if err == unix.ENOENT || name == "." || name == ".." || r.depth == 0 && lease.IsReserved(name) {
		return nil, refuse("write MOUNTPOINT/LOCKSPACE/NAME, with a name that is not leasefs's own; a bind mount must include the whole lockspace")
	}
	return r, err
}

// leaveLockFiles swaps a directory in .flock for its twin in the main tree, whose files have the token.
func leaveLockFiles(dir int) (int, error) {
	path, err := os.Readlink(fmt.Sprintf("/proc/self/fd/%d", dir))
	if err != nil {
		return dir, nil // too long to be read; in .flock it is then refused for want of a token
	}
	mountpoint, within, _ := fs.Locate(path)
	if twin := filepath.Join(mountpoint, within); mountpoint != "" && twin != path {
		defer unix.Close(dir)
		return unix.Open(twin, unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0)
	}
	return dir, nil
}

// openStatus goes up to the top of the lockspace, and returns how far that was. Modes tell
// the mount's own files and directories, which nobody may write, from others of the same name.
func (r *resource) openStatus() (depth int, err error) {
	var below uint64
	for dir := r.dir; ; depth++ {
		var st unix.Stat_t
		if device, err := deviceOf(dir); err != nil || device != r.device {
			return depth, cmp.Or(err, error(unix.ENOENT))
		} else if err := unix.Fstat(dir, &st); err != nil || st.Mode&unix.S_IWUSR == 0 || st.Ino == below {
			return depth, cmp.Or(err, error(unix.ENOENT))
		}
		below = st.Ino
		if err := unix.Fstatat(dir, ".status", &st, 0); err == nil && st.Mode&unix.S_IWUSR == 0 {
			r.status, err = unix.Openat(dir, ".status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
			return depth, err
		} else if err != nil && err != unix.ENOENT {
			return depth, err
		}
		if dir, err = unix.Openat(dir, "..", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err != nil {
			return depth, err
		}
		defer unix.Close(dir)
	}
}

// followLinks also follows a link to a resource that is yet to be made.
func followLinks(path string) string {
	const maxLinks = 40
	for range maxLinks {
		target, err := os.Readlink(path)
		if err != nil {
			break
		}
		if dir, _ := filepath.Split(path); !filepath.IsAbs(target) {
			target = dir + target
		}
		path = target
	}
	return path
}

func deviceOf(fd int) (uint64, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, 0, &st)
	return unix.Mkdev(st.Dev_major, st.Dev_minor), err
}

// Open opens a resource as Run would, with syscall.O_CREAT or 0, and takes no lease.
func Open(file string, create int) (*os.File, error) {
	r, err := findResource(file)
	if err != nil {
		return nil, explainBare(file, err)
	}
	defer unix.Close(r.dir)
	defer unix.Close(r.status)
	fd, err := r.open(create)
	if err != nil {
		return nil, explain(file, err, "", false)
	}
	return os.NewFile(uintptr(fd), file), nil
}

func (r *resource) open(create int) (int, error) {
	fd, err := unix.Openat(r.dir, r.name, unix.O_RDONLY|create|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0o666)
	switch err {
	case nil:
	case unix.EINTR:
		return r.open(create)
	case unix.ENAMETOOLONG:
		var st unix.Statfs_t
		if unix.Fstatfs(r.dir, &st) != nil {
			return -1, err
		}
		return -1, fmt.Errorf("%w: the name has %d bytes, and the limit is %d", lease.ErrInvalid, len(r.name), st.Namelen)
	case unix.EISDIR:
		return -1, fmt.Errorf("%w: %q is a directory; lock a file in it", lease.ErrInvalid, r.name)
	case unix.EINVAL:
		return -1, fmt.Errorf("%w: a name may not have control characters, nor begin with a dot in a lockspace without directories", lease.ErrInvalid)
	default:
		return -1, err
	}
	if device, err := deviceOf(fd); err != nil || device != r.device {
		unix.Close(fd)
		return -1, errors.Join(fmt.Errorf("%w: another file is mounted over the resource", lease.ErrInvalid), err)
	}
	return fd, nil
}
