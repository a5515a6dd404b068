package sanlock

import (
	"cmp"
	"context"
	"fmt"
	"strings"

	"github.com/leasefs/leasefs/lease/internal/delta"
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

// CheckJoinOptions is the part of CheckJoin that needs no lockspace yet.
func CheckJoinOptions(o format.JoinOptions, open format.Options) error {
	switch {
	case open.ReadOnly:
		return fmt.Errorf("%w: a lockspace opened read-only cannot be joined", errs.ErrInvalid)
	case o.HostName == "" || strings.Contains(o.HostName, "\x00"):
		return fmt.Errorf("%w: host name %q is empty or has a NUL", errs.ErrInvalid, o.HostName)
	}
	if err := checkSeconds("the fence timeout", o.FenceTimeout, minFenceTimeout, maxFenceTimeout); err != nil {
		return err
	}
	if limit := cmp.Or(open.SanlockWatchdogTimeout, delta.DefaultFence); o.FenceTimeout > limit {
		return fmt.Errorf("%w: the fence timeout is %gs, but sanlock hosts would take our leases after their watchdog timeout of %gs",
			errs.ErrInvalid, o.FenceTimeout.Seconds(), limit.Seconds())
	}
	return CheckLength("host name", o.HostName, MaxShortName)
}

func (ls *Lockspace) Join(ctx context.Context, o format.JoinOptions) (format.Host, error) {
	return ls.join(ctx, o, slots.Config{})
}

// JoinAlone spares the join delay. No other host may be able to reach the storage.
func (ls *Lockspace) JoinAlone(ctx context.Context, o format.JoinOptions) (*Host, error) {
	return ls.join(ctx, o, slots.Config{Private: true})
}

func (h *Host) Rejoin(ctx context.Context, progress func(string)) (format.Host, error) {
	o := h.options
	o.Progress = progress
	return h.ls.join(ctx, o, slots.Config{Previous: h.Member})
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
