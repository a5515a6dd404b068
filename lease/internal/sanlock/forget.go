package sanlock

import (
	"context"
	"maps"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// forgetterName is what a slot shows of Forget.
const forgetterName = "leasefs-forget"

func (ls *Lockspace) Forget(ctx context.Context, hostID int, progress func(message string)) error {
	host, err := ls.Peer(hostID)
	if err != nil || host.Liveness == delta.Free {
		return err
	}
	return ls.free(ctx, format.JoinOptions{HostID: hostID, HostName: forgetterName, Progress: progress}, true)
}

// free joins and leaves, since a plain write of the slot could land on its next user.
func (ls *Lockspace) free(ctx context.Context, o format.JoinOptions, forget bool) error {
	c := slots.Config{Forget: forget}
	if err := ls.configure(&o, &c); err != nil {
		return err
	}
	c.Verify = ls.checkUnchanged
	m, err := slots.Join(ctx, ls.space.Fork(), c)
	if err != nil {
		return err
	}
	return m.Leave()
}

// keepTidying frees the IDs that this host has left behind in crashes. Nobody else may.
func (h *Host) keepTidying() {
	for env.Sleep(h.grants.Context(), h.ls.env, h.Timeouts.Renew()) == nil {
		if id, ok := h.LeftBehind(); ok {
			o := h.options
			o.HostID, o.Progress = int(id), nil
			_ = h.ls.free(h.grants.Context(), o, false) // a failure leaves the ID with this machine
		}
	}
}

// devices lists all that has the lockspace or one of its resources.
func (ls *Lockspace) devices() []blockio.Device {
	ls.names.mu.Lock()
	resources := slices.Concat(slices.Collect(maps.Values(ls.names.found))...)
	ls.names.mu.Unlock()
	devices := map[blockio.Device]bool{ls.storage.Device: true}
	if ls.index != nil {
		devices[ls.index.Device] = true
	}
	for _, r := range slices.AppendSeq(resources, maps.Values(ls.names.given)) {
		for _, d := range r.Copies() {
			devices[d.Device] = true
		}
	}
	return slices.Collect(maps.Keys(devices))
}

func (ls *Lockspace) drain() error { return files.Drain(ls.info.IOTimeout, ls.devices()...) }
