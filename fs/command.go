package fs

import (
	"github.com/hanwen/go-fuse/v2/fuse"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/control"
)

func (h *handle) setCommand(in []byte) fuse.Status {
	h.command.Store(new(control.DecodeCommand(in)))
	return fuse.OK
}

// commandOf returns the name to show for a caller that takes the lease.
func (h *handle) commandOf(c caller.Process) string {
	if command := h.command.Load(); command != nil {
		return *command
	}
	return c.Command
}
