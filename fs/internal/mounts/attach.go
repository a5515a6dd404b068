package mounts

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"strings"

	"golang.org/x/sys/unix"
)

// MaxTransfer is the most bytes in one read or write.
const MaxTransfer = 16 << 10

// Attach mounts at an absolute path, and returns the connection to the kernel and
// st_dev of the mount's files. A mount by root is open to all users.
func Attach(source, path string, readOnly bool) (conn *os.File, device uint64, err error) {
	mount := mountWithHelper
	if os.Geteuid() == 0 {
		mount = mountAsRoot
	}
	fd, err := mount(source, path, readOnly)
	if err != nil {
		return nil, 0, fmt.Errorf("mounting on %s: %w", path, err)
	}
	var st unix.Statx_t
	err = errors.Join(unix.SetNonblock(fd, true), unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &st))
	if err != nil {
		unix.Close(fd)
		return nil, 0, errors.Join(fmt.Errorf("mounting on %s: %w", path, err), Detach(path))
	}
	return os.NewFile(uintptr(fd), "/dev/fuse"), unix.Mkdev(st.Dev_major, st.Dev_minor), nil
}

func mountAsRoot(source, path string, readOnly bool) (int, error) {
	// A child that inherited it would keep a dead daemon's callers hanging.
	fd, err := unix.Open("/dev/fuse", unix.O_RDWR|unix.O_CLOEXEC, 0)
	if err != nil {
		return -1, fmt.Errorf("FUSE is not available: open /dev/fuse: %w", err)
	}
	flags := uintptr(unix.MS_NOSUID | unix.MS_NODEV)
	if readOnly {
		flags |= unix.MS_RDONLY
	}
	options := fmt.Sprintf("fd=%d,rootmode=%o,user_id=0,group_id=%d,max_read=%d,allow_other,default_permissions",
		fd, unix.S_IFDIR, os.Getegid(), MaxTransfer)
	if err := unix.Mount(source, path, Type, flags, options); err != nil {
		unix.Close(fd)
		return -1, err
	}
	return fd, nil
}

// mountWithHelper has fusermount3 mount, and pass back the descriptor.
func mountWithHelper(source, path string, readOnly bool) (int, error) {
	if err := unix.Access("/dev/fuse", unix.R_OK|unix.W_OK); err != nil {
		return -1, fmt.Errorf("FUSE is not available to this user: /dev/fuse: %w", err)
	}
	pair, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return -1, err
	}
	defer unix.Close(pair[0])
	theirs := os.NewFile(uintptr(pair[1]), "fusermount3")
	options := fmt.Sprintf("subtype=%s,fsname=%s,max_read=%d,default_permissions",
		subtype, strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(source), MaxTransfer)
	if readOnly {
		options += ",ro"
	}
	err = fusermount(theirs, "-o", options, "--", path)
	theirs.Close()
	if err != nil {
		return -1, err
	}
	control := make([]byte, unix.CmsgSpace(4))
	_, n, _, _, err := unix.Recvmsg(pair[0], make([]byte, 1), control, unix.MSG_CMSG_CLOEXEC)
	if err != nil {
		return -1, err
	}
	if messages, _ := unix.ParseSocketControlMessage(control[:n]); len(messages) == 1 {
		if fds, _ := unix.ParseUnixRights(&messages[0]); len(fds) == 1 {
			return fds[0], nil
		}
	}
	return -1, errors.New("fusermount3 passed back no descriptor")
}

func fusermount(socket *os.File, args ...string) error {
	cmd := exec.Command("fusermount3", args...)
	if socket != nil {
		cmd.Env, cmd.ExtraFiles = []string{"_FUSE_COMMFD=3"}, []*os.File{socket}
	}
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("users other than root mount with fusermount3 (package fuse3): %w: %s", err, strings.TrimSpace(string(out)))
	}
	return nil
}

// Detach takes the uppermost mount off path, even if it is in use.
func Detach(path string) error {
	if os.Geteuid() != 0 {
		return fusermount(nil, "-u", "-z", "--", path)
	}
	if err := unix.Unmount(path, unix.MNT_DETACH|unix.UMOUNT_NOFOLLOW); err != nil {
		return &os.PathError{Op: "unmount", Path: path, Err: err}
	}
	return nil
}

// CheckNoTimeout returns an error if a new connection would be aborted by a
// request that waits for long. The kernel reads its settings once, at the mount. A
// server can ask for another limit, of up to 18 hours, but not for none.
func CheckNoTimeout() error {
	for _, name := range []string{"default_request_timeout", "max_request_timeout"} {
		text, err := os.ReadFile("/proc/sys/fs/fuse/" + name) // older kernels have neither
		if seconds := strings.TrimSpace(string(text)); err == nil && seconds != "0" {
			return fmt.Errorf("fs.fuse.%s is %s, so one long wait for a lease would make the kernel abort the mount, and end all its holders; "+
				`run "sysctl fs.fuse.%[1]s=0", which need last only until the mount is made`, name, seconds)
		}
	}
	return nil
}
