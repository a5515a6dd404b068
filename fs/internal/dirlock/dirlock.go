// Package dirlock keeps programs from locking a mount's directories. The kernel grants
// flock on one without asking us, and so on every host at once. Therefore the daemon holds
// that lock itself, for as long as anyone has the directory open.
package dirlock

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"iter"
	"os"
	"path/filepath"
	"strings"

	"github.com/moby/sys/mountinfo"
	"golang.org/x/sys/unix"
)

// Locks are the daemon's locks on one mount.
type Locks struct {
	mountpoint string
	device     uint64
	thread     *thread
	held       map[uint64]*lock // by inode; only the thread uses it
}

type lock struct {
	fds   []int
	users int
}

// New returns Locks that last as long as the context.
func New(ctx context.Context, mountpoint string, device uint64) *Locks {
	return &Locks{mountpoint: mountpoint, device: device, thread: newThread(ctx), held: map[uint64]*lock{}}
}

// IsOurs reports whether a thread's request comes from Add.
func (l *Locks) IsOurs(tid int) bool { return tid == l.thread.id }

// Add comes before a thread has a directory open. Its path is from the top of the mount.
// Remove must follow, even after an error.
func (l *Locks) Add(tid int, inode uint64, path string) error {
	return l.thread.call(func() (err error) {
		if l.held[inode] == nil {
			l.held[inode] = &lock{}
		}
		k := l.held[inode]
		if k.users++; k.fds != nil {
			return nil
		}
		for top, within := range l.ways(tid, "/"+path) {
			if k.fds, err = l.take(inode, top, within); err == nil || err == errRemoved {
				return nil
			}
		}
		return err
	})
}

// ways yields the mounts that may lead to a path, each with what is left of that: ours, and
// in case that has been moved or covered, those that the thread sees.
func (l *Locks) ways(tid int, path string) iter.Seq2[string, string] {
	return func(yield func(top, within string) bool) {
		if !yield(l.mountpoint, "."+path) {
			return
		}
		table, _ := os.ReadFile(fmt.Sprintf("/proc/%d/mountinfo", tid)) // our own error stands
		theirs, _ := mountinfo.GetMountsFromReader(bytes.NewReader(table), nil)
		for _, m := range theirs {
			within, err := filepath.Rel(m.Root, path)
			if unix.Mkdev(uint32(m.Major), uint32(m.Minor)) == l.device && err == nil && filepath.IsLocal(within) &&
				!yield(fmt.Sprintf("/proc/%d/root%s", tid, m.Mountpoint), within) {
				return
			}
		}
	}
}

// Remove says that they have closed it.
func (l *Locks) Remove(inode uint64) {
	_ = l.thread.call(func() error { // it fails only once all the locks have gone
		k := l.held[inode]
		if k.users--; k.users == 0 {
			closeAll(k.fds)
			delete(l.held, inode)
		}
		return nil
	})
}

var (
	errMoved = errors.New("it is no longer where it was mounted")
	// errRemoved needs no lock: on any file system, one on such a directory excludes nobody.
	errRemoved = errors.New("it has been removed")
)

// inodeOf fails for what is on another file system.
func (l *Locks) inodeOf(fd int) (uint64, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	if err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) != l.device {
		err = errMoved
	}
	return st.Ino, err
}

func (l *Locks) take(inode uint64, top, path string) (fds []int, err error) {
	from, err := unix.Open(top, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, errMoved
	}
	defer unix.Close(from)
	if _, err := l.inodeOf(from); err != nil {
		return nil, err
	}
	for len(path) >= unix.PathMax { // which no call takes at once
		cut := strings.LastIndexByte(path[:unix.PathMax], '/')
		if from, err = unix.Openat(from, path[:cut], unix.O_PATH|unix.O_DIRECTORY, 0); err != nil {
			return nil, err
		}
		defer unix.Close(from)
		path = path[cut+1:]
	}
	// Root goes through a copy of the mount, so that an unmount never has to wait for Remove.
	if copied, err := unix.OpenTree(from, path, unix.OPEN_TREE_CLONE); err == nil {
		fds, from, path = append(fds, copied), copied, "."
	}
	var found uint64
	fd, err := unix.Openat(from, path, unix.O_RDONLY|unix.O_DIRECTORY, 0)
	if err == nil {
		fds = append(fds, fd)
		found, err = l.inodeOf(fd)
	}
	if err == unix.ENOENT || err == unix.ENOTDIR || err == nil && found != inode {
		err = errRemoved
	}
	if err == nil {
		err = unix.Flock(fd, unix.LOCK_EX|unix.LOCK_NB)
	}
	if err != nil {
		closeAll(fds)
		return nil, err
	}
	return fds, nil
}

func closeAll(fds []int) {
	for _, fd := range fds {
		unix.Close(fd)
	}
}
