package dirlock

import (
	"errors"
	"os"
	"os/signal"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

const (
	// keeperName does not contain "leasefs", so that "pkill -9 leasefs" spares it.
	keeperName = "lease-dirs"
	linkFD     = 3

	firstPause   = 20 * time.Millisecond
	longestPause = 2 * time.Second
)

// Any program that can mount can be its own keeper. An init runs on the first thread,
// so the keeper's requests to the mount bear its PID.
func init() {
	if len(os.Args) == 1 && os.Args[0] == keeperName {
		signal.Ignore(unix.SIGINT, unix.SIGHUP, unix.SIGQUIT)
		stop := make(chan os.Signal, 1)
		signal.Notify(stop, unix.SIGTERM)
		_ = os.WriteFile("/proc/self/comm", []byte(keeperName), 0) // only for ps
		k := keeper{held: map[uint64][]int{}}
		k.serve()
		k.linger(stop)
		os.Exit(0)
	}
}

// keeper is the process that takes the locks.
type keeper struct {
	device uint64
	held   map[uint64][]int // by inode; the last has the lock
}

// serve returns when the daemon has gone.
func (k *keeper) serve() {
	for {
		r, given, err := receive[request](linkFD)
		if err != nil {
			return
		}
		fds := k.held[r.Inode]
		if k.device = r.Device; r.Top == nil {
			closeAll(fds)
			fds = given
		} else if fds == nil {
			fds, err = k.take(r.Inode, string(r.Top), string(r.Path))
		}
		var answer reply
		if delete(k.held, r.Inode); fds != nil {
			k.held[r.Inode], fds = fds, fds[len(fds)-1:]
		} else if err != nil && err != errRemoved {
			answer.Failure = err.Error()
		}
		_ = send(linkFD, answer, fds...) // the next receive tells
	}
}

// linger returns when nobody is left who could lock one of the directories. It looks
// twice, since a process can get away from one look by a fork.
func (k *keeper) linger(stop <-chan os.Signal) {
	go func() {
		<-stop
		leaveService()
	}()
	for pause, clearLooks := firstPause, 0; len(k.held) > 0 && clearLooks < 2; {
		if clearLooks++; k.isAnyOpen() {
			time.Sleep(pause)
			pause, clearLooks = min(2*pause, longestPause), 0
		}
	}
}

// leaveService lets the mount's service start again, which it would not while a process
// is left in its cgroup. Those that we wait for may never close.
func leaveService() {
	for _, hierarchy := range []string{"", "unified", "systemd"} {
		if fd, err := unix.Open(filepath.Join("/sys/fs/cgroup", hierarchy, "cgroup.procs"), unix.O_WRONLY, 0); err == nil {
			_, _ = unix.Write(fd, []byte("0")) // a user's service kills us after a while instead
			unix.Close(fd)
		}
	}
}

func (k *keeper) isAnyOpen() bool {
	for inode := range proc.Waiters(k.device) {
		if k.held[inode] != nil { // perhaps by one whose descriptors we may not see
			return true
		}
	}
	pids, err := proc.List()
	return err != nil || slices.ContainsFunc(pids, func(pid int) bool {
		return pid != os.Getpid() && proc.HasOpen(pid, k.device, func(inode uint64) bool { return k.held[inode] != nil })
	})
}

var (
	errMoved = errors.New("it is no longer where it was mounted")
	// errRemoved needs no lock: on any file system, one on such a directory excludes nobody.
	errRemoved = errors.New("it has been removed")
)

// inodeOf fails for what is on another file system.
func (k *keeper) inodeOf(fd int) (uint64, error) {
	var st unix.Statx_t
	err := unix.Statx(fd, "", unix.AT_EMPTY_PATH|unix.AT_STATX_DONT_SYNC, unix.STATX_INO, &st)
	if err == nil && unix.Mkdev(st.Dev_major, st.Dev_minor) != k.device {
		err = errMoved
	}
	return st.Ino, err
}

func (k *keeper) take(inode uint64, top, path string) (fds []int, err error) {
	from, err := unix.Open(top, unix.O_PATH|unix.O_DIRECTORY, 0)
	if err != nil {
		return nil, errMoved
	}
	defer unix.Close(from)
	if _, err := k.inodeOf(from); err != nil {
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
		found, err = k.inodeOf(fd)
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
