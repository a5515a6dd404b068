package fuseconn

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"runtime"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

const subtype = "leasefs"

// Type is the file system type in the mount table.
const Type = "fuse." + subtype

// Mount attaches a connection at an absolute path. A mount by root is open to
// all users. Requests wait until Serve is called.
func Mount(source, path string, readOnly bool) (*Conn, error) {
	mount := mountWithHelper
	if os.Geteuid() == 0 {
		mount = mountAsRoot
	}
	fd, err := mount(source, path, readOnly)
	if err != nil {
		return nil, fmt.Errorf("mounting on %s: %w", path, err)
	}
	var st unix.Statx_t
	err = errors.Join(unix.SetNonblock(fd, true), unix.Statx(unix.AT_FDCWD, path, unix.AT_STATX_DONT_SYNC, 0, &st))
	if err != nil {
		unix.Close(fd)
		return nil, errors.Join(fmt.Errorf("mounting on %s: %w", path, err), Detach(path))
	}
	return newConn(os.NewFile(uintptr(fd), "/dev/fuse"), path, unix.Mkdev(st.Dev_major, st.Dev_minor)), nil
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
		fd, unix.S_IFDIR, os.Getegid(), maxTransfer)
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
		subtype, strings.NewReplacer(`\`, `\\`, ",", `\,`).Replace(source), maxTransfer)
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

// Find returns the mount that is uppermost at an absolute path, or nil. It asks
// the mount nothing, so it works on a dead or frozen one.
func Find(path string) (*mountinfo.Info, error) {
	mounts, err := mountinfo.GetMounts(func(m *mountinfo.Info) (skip, stop bool) { return m.Mountpoint != path, false })
	if err != nil || len(mounts) == 0 {
		return nil, err
	}
	return mounts[len(mounts)-1], nil
}

// AsOwner runs fn as the user who made a mount, if that is how root can get in.
func AsOwner(m *mountinfo.Info, fn func() error) error {
	var uid, gid uintptr
	_, ids, _ := strings.Cut(m.VFSOptions, "user_id=")
	if _, err := fmt.Sscanf(ids, "%d,group_id=%d", &uid, &gid); err != nil || uid == 0 || os.Geteuid() != 0 {
		return fn()
	}
	result := make(chan error)
	go func() {
		// Raw calls change only this thread, which ends with the goroutine.
		runtime.LockOSThread()
		_, _, errno := unix.RawSyscall(unix.SYS_SETRESGID, gid, gid, gid)
		if errno == 0 {
			_, _, errno = unix.RawSyscall(unix.SYS_SETRESUID, uid, uid, uid)
		}
		if errno != 0 {
			result <- errno
			return
		}
		result <- fn()
	}()
	return <-result
}
