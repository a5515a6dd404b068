package sanlock

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

func (ls *Lockspace) CheckJoin(o format.JoinOptions) error {
	switch {
	case ls.info.Problem != nil:
		return ls.info.Problem
	case o.HostID == 0 && !ls.ours():
		return fmt.Errorf("%w: leasefs did not make lockspace %q, so it needs a host ID from its owner", errs.ErrInvalid, ls.info.Name)
	case o.HostID < 0 || o.HostID > ls.info.Hosts:
		return fmt.Errorf("%w: host ID %d; lockspace %q allows 1 to %d", errs.ErrInvalid, o.HostID, ls.info.Name, ls.info.Hosts)
	}
	return cmp.Or(CheckJoinOptions(o, ls.options), ls.checkTimeouts(o))
}

func (ls *Lockspace) Join(ctx context.Context, o format.JoinOptions) (format.Host, error) {
	return asHost(ls.join(ctx, o, slots.Config{}))
}

func asHost(h *Host, err error) (format.Host, error) {
	if err != nil {
		return nil, err
	}
	return h, nil
}

// JoinAlone spares the join delay. No other host may be able to reach the storage.
func (ls *Lockspace) JoinAlone(ctx context.Context, o format.JoinOptions) (*Host, error) {
	return ls.join(ctx, o, slots.Config{Private: true})
}

func (h *Host) Rejoin(ctx context.Context, progress func(string)) (format.Host, error) {
	if !h.Term.Settled() {
		return nil, blockio.ErrPending
	}
	o := h.options
	o.Progress = progress
	return asHost(h.ls.join(ctx, o, slots.Config{Previous: h.Member}))
}

func (ls *Lockspace) join(ctx context.Context, o format.JoinOptions, c slots.Config) (*Host, error) {
	if err := ls.configure(&o, &c); err != nil {
		return nil, err
	}
	member, err := slots.Join(ctx, ls.space, c)
	if err != nil {
		return nil, err
	}
	h := &Host{Member: member, ls: ls, options: o}
	h.grants = grant.NewHost(ls.env, member.Term, h)
	h.grants.Go(h.keepTidying)
	return h, nil
}

// configure fills in the defaults of o, and c from those.
func (ls *Lockspace) configure(o *format.JoinOptions, c *slots.Config) error {
	if err := ls.CheckJoin(*o); err != nil {
		return err
	}
	c.Timeouts = ls.timeouts(*o)
	o.FenceTimeout = c.Timeouts.Fence
	c.ID, c.Limit, c.Name = uint64(o.HostID), ls.info.Hosts, o.HostName
	c.Shares, c.Drain = files.Shares(ls.devices()...), ls.drain
	c.Progress, c.Verify = o.Progress, func() error {
		if err := ls.checkUnchanged(); err != nil {
			return err
		}
		return ls.checkCopies()
	}
	return nil
}

func (ls *Lockspace) timeouts(o format.JoinOptions) delta.Timeouts {
	return delta.Timeouts{IO: ls.info.IOTimeout, Fence: cmp.Or(o.FenceTimeout, min(maxFenceTimeout, ls.options.SanlockWatchdogTimeout))}
}

// checkTimeouts refuses what a claim could cut short: one that loses can land
// late, and without a witness the winner is then judged by it.
func (ls *Lockspace) checkTimeouts(o format.JoinOptions) error {
	ours, claims := ls.timeouts(o), ls.space.ClaimTimeouts()
	if ours.Dead() <= claims.Dead() || ls.space.HasWitnesses() {
		return nil
	}
	return fmt.Errorf("%w: with an I/O timeout of %gs and a fence timeout of %gs a lease lasts %gs, but lockspace %q, whose I/O timeout is %gs, guarantees only %gs; lower one of them, or format it with a longer one",
		errs.ErrInvalid, ours.IO.Seconds(), ours.Fence.Seconds(), ours.Dead().Seconds(), ls.info.Name, claims.IO.Seconds(), claims.Dead().Seconds())
}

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
