package guard

import (
	"cmp"
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"

	"golang.org/x/sys/unix"
)

// A table that is not in the run directory has no holders left. A new daemon frees a dead
// one's leases on the strength of that, so it holds only within a scope: one life of the
// directory, and one view of the processes, until a table of the lockspace goes without that proof.

// These links have random names: for the directory's present life, and for a lockspace's latest scope in it.
const instanceLink, scopeSuffix = "instance", ".scope"

// view is the same for processes that find the same holders, and read a table alike. The
// directory's path is part of each tag. What this kernel lacks is left out each time.
func view(runDir string) string {
	facts := fmt.Appendln(nil, runDir, tableSuffix, os.Geteuid())
	for _, namespace := range []string{"pid", "user", "time"} {
		id, _ := os.Readlink("/proc/self/ns/" + namespace)
		facts = fmt.Appendln(facts, id)
	}
	var caps [2]unix.CapUserData
	_ = unix.Capget(&unix.CapUserHeader{Version: unix.LINUX_CAPABILITY_VERSION_3}, &caps[0])
	const toFindAndStop = 1<<unix.CAP_KILL | 1<<unix.CAP_SYS_PTRACE | 1<<unix.CAP_DAC_OVERRIDE | 1<<unix.CAP_DAC_READ_SEARCH | 1<<unix.CAP_SYS_RESOURCE
	return fmt.Sprintf("%.8x", sha256.Sum256(fmt.Appendln(facts, caps[0].Effective&toFindAndStop)))
}

// Scope returns that of this process now for the lockspace with that key, or "" if there is none.
func Scope(runDir, key string) string {
	var dir unix.Stat_t // which a copy does not share
	instance, err := os.Readlink(filepath.Join(runDir, instanceLink))
	latest, errLatest := os.Readlink(filepath.Join(runDir, key+scopeSuffix))
	if err != nil || errLatest != nil && !errors.Is(errLatest, os.ErrNotExist) || unix.Stat(runDir, &dir) != nil {
		return ""
	}
	return fmt.Sprintln(instance, latest, dir.Dev, dir.Ino, view(runDir))
}

// Scope returns the one in which the table can be found, or "".
func (t *Table) Scope() string {
	runDir := filepath.Dir(t.path)
	_ = os.Symlink(rand.Text(), filepath.Join(runDir, instanceLink)) // the first one stands
	scope := Scope(runDir, t.key())
	if !t.Exists() {
		return "" // the directory has been emptied
	}
	return scope
}

// Exists reports whether it is still in the run directory.
func (t *Table) Exists() bool {
	_, err := os.Lstat(t.path)
	return err == nil
}

func (t *Table) key() string {
	key, _, _ := strings.Cut(filepath.Base(t.path), "-")
	return key
}

// endScope comes before a table is removed whose holders may not all have been found.
func (t *Table) endScope() error {
	path, name := filepath.Join(filepath.Dir(t.path), t.key()+scopeSuffix), rand.Text()
	return cmp.Or(os.Symlink(name, path+name), os.Rename(path+name, path))
}
