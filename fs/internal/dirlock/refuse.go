package dirlock

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"syscall"
)

// lockers are flock(1) and the shells, whose "9<DIRECTORY" is for "flock 9". To
// list a directory they pass O_DIRECTORY.
var lockers = regexp.MustCompile(`^(flock|busybox|toybox|(a|ba|da|k|mk|z)?sh)([^a-z]|$)`)

// OpensToLock picks out the callers that are better refused than left to wait for
// the daemon's lock. The flags alone do not tell: grep -r opens a directory just as
// flock(1) does, and Java as a shell does.
func OpensToLock(tid int, flags uint32) bool {
	if flags&syscall.O_DIRECTORY != 0 {
		return false
	}
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", tid))
	return err == nil && lockers.MatchString(filepath.Base(program))
}
