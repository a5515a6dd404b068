package job

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"github.com/leasefs/leasefs/lease"
	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// resource is a name in a lockspace's directory. Its descriptors are bare, since
// os.File would have the mount polled.
type resource struct {
	dir, status int
	device      uint64
	name        string
}

// findResource creates nothing. A lock anywhere else would succeed on all hosts at once.
func findResource(file string) (*resource, error) {
	refuse := func(reason string) error {
		return fmt.Errorf("%w: %q is not a leasefs resource: %s", lease.ErrInvalid, file, reason)
	}
	dir, name := filepath.Split(followLinks(file))
	if name == "" {
		return nil, refuse("write MOUNTPOINT/LOCKSPACE/NAME, with no slash after the name")
	}
	r := &resource{name: name}
	var err error
	if r.dir, err = unix.Open(dir+".", unix.O_PATH|unix.O_DIRECTORY|unix.O_CLOEXEC, 0); err == unix.ENOTDIR {
		return nil, refuse(fmt.Sprintf("%q is not a directory; write MOUNTPOINT/LOCKSPACE/NAME, with no slash in the name", filepath.Clean(dir)))
	} else if err == unix.ENOENT {
		return nil, refuse("its directory does not exist; is leasefs mounted, and the lockspace's name right?")
	} else if err != nil {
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
	r.status, err = unix.Openat(r.dir, ".status", unix.O_RDONLY|unix.O_CLOEXEC, 0)
	if err == unix.ENOENT || name[0] == '.' {
		return nil, refuse("write MOUNTPOINT/LOCKSPACE/NAME, with a name that does not begin with a dot")
	}
	return r, err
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

// open makes the resource if need be, and takes no lease.
func (r *resource) open() (int, error) {
	fd, err := unix.Openat(r.dir, r.name, unix.O_RDONLY|unix.O_CREAT|unix.O_NOFOLLOW|unix.O_NOCTTY|unix.O_CLOEXEC, 0o666)
	switch err {
	case nil:
	case unix.EINTR:
		return r.open()
	case unix.ENAMETOOLONG:
		return -1, fmt.Errorf("%w: the name has %d bytes, and the limit is 48", lease.ErrInvalid, len(r.name))
	case unix.EINVAL:
		return -1, fmt.Errorf("%w: a name may not have control characters", lease.ErrInvalid)
	default:
		return -1, err
	}
	if device, err := deviceOf(fd); err != nil || device != r.device {
		unix.Close(fd)
		return -1, errors.Join(fmt.Errorf("%w: another file is mounted over the resource", lease.ErrInvalid), err)
	}
	return fd, nil
}
