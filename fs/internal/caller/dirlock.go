package caller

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

// OpensToLock tells whether a directory is being opened for flock, which the
// kernel would grant without asking us. The flags alone do not tell: grep -r opens
// it just as flock(1) does, and Java as a shell does.
func (t Thread) OpensToLock(flags uint32) bool {
	if flags&syscall.O_DIRECTORY != 0 {
		return false
	}
	program, err := os.Readlink(fmt.Sprintf("/proc/%d/exe", t.TID))
	return err == nil && lockers.MatchString(filepath.Base(program))
}
