package guard

import (
	"crypto/rand"
	"crypto/sha256"
	"errors"
	"fmt"
	"os"
	"path/filepath"

	"golang.org/x/sys/unix"
)

// A table that is not in the run directory has no holders left. A new daemon frees a dead
// one's leases on the strength of that, so it holds only within a scope: one life of the
// directory, and one view of the processes.

// instanceLink has a random name for the directory's present life.
const instanceLink = "instance"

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

// Scope returns that of this process now, or "" if there is none.
func Scope(runDir string) string {
	var dir unix.Stat_t // which a copy does not share
	instance, err := os.Readlink(filepath.Join(runDir, instanceLink))
	if err != nil || unix.Stat(runDir, &dir) != nil {
		return ""
	}
	return fmt.Sprintln(instance, dir.Dev, dir.Ino, view(runDir))
}

// Scope returns the one in which the table can be found, or "".
func (t *Table) Scope() string {
	runDir := filepath.Dir(t.path)
	_ = os.Symlink(rand.Text(), filepath.Join(runDir, instanceLink)) // the first one stands
	scope := Scope(runDir)
	if !t.exists() {
		return "" // the directory has been emptied
	}
	return scope
}

func (t *Table) exists() bool {
	_, err := os.Lstat(t.path)
	return err == nil
}

// endScopes comes before a table is removed whose holders may not all have been found.
func endScopes(runDir string) error {
	if err := os.Remove(filepath.Join(runDir, instanceLink)); !errors.Is(err, os.ErrNotExist) {
		return err
	}
	return nil
}
