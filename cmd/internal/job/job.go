// Package job runs a command so that none of its processes outlives its lease.
//
//	leasefs run          takes the lease, hands it down, and watches the mount
//	└─ lease-backstop    holds it; kills what is left if the supervisor dies
//	   └─ lease-keeper   the supervisor; holds it until the job's last process has gone
//	      └─ COMMAND     inherits it
//
// Both helpers adopt orphans. So whatever the job does, its processes stay
// descendants of a holder, and that is how the daemon finds them. The first
// process is no holder, so it survives a loss and can report it. Should all three
// be killed at once, the kernel kills the job, as the supervisor has arranged.
package job

import (
	"errors"
	"time"
)

var (
	// ErrLost is returned when the lease was lost, or leasefs stopped the job to take it away.
	ErrLost = errors.New("lost the lease")
	// ErrCannotStart is returned, along with the cause, for a command that cannot be executed.
	ErrCannotStart = errors.New("cannot run")
)

// Options say what to run, and under which lease.
type Options struct {
	File    string
	Command []string
	Shared  bool
	// Wait limits the wait for a holder. It is nil for no limit.
	Wait        *time.Duration
	HoldAtLeast time.Duration
	// OnLost is a line for sh.
	OnLost string
	// Progress, if set, is told what is being waited for.
	Progress func(string)
}
