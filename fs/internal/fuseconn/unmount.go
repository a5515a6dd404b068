package fuseconn

import (
	"time"

	"github.com/leasefs/leasefs/fs/internal/mounts"
	"golang.org/x/sys/unix"
)

// Detach takes this mount off its path, unless it is no longer there.
func (c *Conn) Detach() error {
	if c.Unmounted(0) {
		return nil // its device number may be another mount's by now
	}
	m, err := mounts.Find(c.Path)
	if err != nil || m == nil || unix.Mkdev(uint32(m.Major), uint32(m.Minor)) != c.Device {
		return err
	}
	return mounts.Detach(c.Path)
}

// watchUnmount asks the kernel to tell when the file system is shut down. It
// needs the server running. Without inotify, Unmounted just never says yes.
func (c *Conn) watchUnmount() {
	fd, err := unix.InotifyInit1(unix.IN_CLOEXEC)
	if err != nil {
		return
	}
	if _, err := unix.InotifyAddWatch(fd, c.Path, unix.IN_UNMOUNT); err != nil {
		unix.Close(fd)
		return
	}
	c.unmountFD = fd
}

// Unmounted waits up to the timeout for proof that no file of the mount is open
// anywhere. The end of the connection is no such proof: it can be aborted.
func (c *Conn) Unmounted(timeout time.Duration) bool {
	if c.unmountFD < 0 {
		return false
	}
	for until := time.Now().Add(timeout); ; {
		fds := []unix.PollFd{{Fd: int32(c.unmountFD), Events: unix.POLLIN}}
		if _, err := unix.Poll(fds, int(max(0, time.Until(until).Milliseconds()))); err != unix.EINTR {
			return fds[0].Revents&unix.POLLIN != 0
		}
	}
}
