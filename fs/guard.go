package fs

import (
	"log/slog"
	"os"

	"github.com/leasefs/leasefs/fs/internal/guard"
	"github.com/leasefs/leasefs/fs/internal/holders"
)

// GuardLog lets the guards log, which are processes of the same executable that
// stop holders when the mount cannot. The program's main must then begin with [GuardMain].
type GuardLog struct {
	// Setting describes the log to the function that GuardMain is given.
	Setting string
	// Stderr, if set, becomes the guards' standard error.
	Stderr *os.File
}

// GuardMain returns unless this process is a guard. open returns the log for a
// [GuardLog.Setting], and what flushes it.
func GuardMain(open func(setting string) (log *slog.Logger, flush func())) { guard.Main(open) }

// StopCause returns why leasefs is stopping a process: "crash", "storage", "request"
// or "unmount". It is set before the first signal, and empty until then. It asks
// no mount, which may be frozen or gone.
func StopCause(pid int) string { return holders.CauseOf(pid).String() }

// TakeForOthers is for a process that is about to take a lease and pass its descriptor
// on. What it starts after calling leave is not stopped when that lease is lost.
func TakeForOthers() (leave func()) { return holders.TakeForOthers() }
