package shared

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"sync/atomic"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

// RunDir returns this user's directory for state that must last until a reboot.
func RunDir() (string, error) {
	uid := os.Geteuid()
	var dirs []string
	switch dir := os.Getenv("LEASEFS_RUN_DIR"); {
	case dir != "":
		dirs = []string{dir}
	case uid == 0:
		dirs = []string{"/run/leasefs", "/dev/shm/leasefs-0"}
	default:
		dirs = []string{fmt.Sprint(commonDir(), "/leasefs-", uid)}
	}
	var failures []error
	for _, dir := range dirs {
		err := makePrivate(dir, uid)
		if err == nil {
			keep(dir)
			return filepath.Abs(dir)
		}
		failures = append(failures, err)
	}
	return "", fmt.Errorf("there is no directory for run-time state; name one in LEASEFS_RUN_DIR: %w", errors.Join(failures...))
}

// commonDir chooses where users have theirs. It goes only by how the machine is set
// up, so that all of a user's mounts agree. A disk will not do, since a store to a
// mapped file can wait for it. /dev/shm comes last, and /run/user not at all: logind
// empties them when the user logs out.
func commonDir() string {
	for _, dir := range []string{"/run/lock", "/tmp"} {
		var fs unix.Statfs_t
		var st unix.Stat_t
		const forAll = unix.S_ISVTX | 0o777
		if unix.Statfs(dir, &fs) == nil && fs.Type == unix.TMPFS_MAGIC && unix.Stat(dir, &st) == nil && st.Mode&forAll == forAll {
			return dir
		}
	}
	return "/dev/shm"
}

// kept is the directory, open for as long as this process lives.
var kept atomic.Pointer[os.File]

// keep locks the directory, which tells systemd-tmpfiles not to clean out its old files.
func keep(dir string) {
	file, err := os.Open(dir)
	if err != nil {
		return // its first use will fail too
	}
	// Only the cleaner can be in the way, and only for a moment.
	for range 100 {
		if unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) != unix.EWOULDBLOCK {
			break
		}
		time.Sleep(10 * time.Millisecond)
	}
	kept.Swap(file).Close()
}

// makePrivate insists that nobody else can write there: its files say whom to kill.
func makePrivate(dir string, uid int) error {
	if err := os.Mkdir(dir, 0o700); err != nil && !errors.Is(err, os.ErrExist) {
		return err
	}
	info, err := os.Lstat(dir)
	if err != nil {
		return err
	}
	if !info.IsDir() || int(info.Sys().(*syscall.Stat_t).Uid) != uid || info.Mode()&0o022 != 0 {
		return fmt.Errorf("%s is not a directory that only user %d can write", dir, uid)
	}
	if err := unix.Access(dir, unix.W_OK); err != nil {
		return &os.PathError{Op: "access", Path: dir, Err: err}
	}
	return nil
}
