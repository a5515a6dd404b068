// Package caller looks at the thread behind a request: who it is, what it may do,
// and which signals it has had.
package caller

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// Thread is a caller as the kernel names it.
type Thread struct {
	TID      int
	UID, GID uint32
}

// Process is a caller that has been found in /proc.
type Process struct {
	Thread
	proc.Process
}

// Identify finds the thread's process.
func (t Thread) Identify() (p Process, err error) {
	if t.TID == 0 {
		return p, errors.New("the caller is outside the daemon's PID namespace, so it could not be stopped if the lease were lost")
	}
	p.Thread = t
	pid, err := proc.PIDOf(t.TID)
	if err == nil {
		p.Process, err = proc.Read(pid)
	}
	if err != nil {
		return p, fmt.Errorf("the caller, thread %d, cannot be seen in /proc: %w", t.TID, err)
	}
	return p, nil
}

// Owner is whose the mount's files are. With Grouped, the group may write them too.
type Owner struct {
	UID, GID uint32
	Grouped  bool
}

// LetsWrite is the check that the kernel makes for an open, but not for flock.
func (o Owner) LetsWrite(t Thread) bool {
	if t.UID == 0 || t.UID == o.UID || o.Grouped && t.GID == o.GID {
		return true
	}
	status, err := proc.ReadStatus(t.TID)
	return o.Grouped && err == nil && status.InGroup(o.GID)
}
