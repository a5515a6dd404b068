package lease

import (
	"cmp"
	"context"
	"fmt"
	"strings"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/files"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// JoinOptions say how to join.
type JoinOptions struct {
	// HostID is from 1 to Info.Hosts. With 0 one is chosen, unless the lockspace
	// is not leasefs's: then its owner hands them out.
	HostID int
	// HostName is shown to other hosts, and required. It should be unique, and the
	// same after a crash.
	HostName string
	// FenceTimeout is this host's W, 2 to 60 seconds: how long it gets to stop its
	// work after losing its leases. The default is 60, or less if sanlock's is.
	FenceTimeout time.Duration
	// Progress, if set, is told about a wait before it begins.
	Progress func(message string)
}

// CheckJoin returns the error that Join would give for these options, without I/O.
func (ls *Lockspace) CheckJoin(o JoinOptions) error {
	switch {
	case ls.info.Problem != nil:
		return ls.info.Problem
	case o.HostID == 0 && !ls.ours():
		return fmt.Errorf("%w: leasefs did not make lockspace %q, so it needs a host ID from its owner", ErrInvalid, ls.info.Name)
	case o.HostID < 0 || o.HostID > ls.info.Hosts:
		return fmt.Errorf("%w: host ID %d; lockspace %q allows 1 to %d", ErrInvalid, o.HostID, ls.info.Name, ls.info.Hosts)
	}
	return cmp.Or(o.Check(ls.options), ls.checkTimeouts(o))
}

// Check is the part of [Lockspace.CheckJoin] that needs no lockspace yet.
func (o JoinOptions) Check(open Options) error {
	switch {
	case open.ReadOnly:
		return fmt.Errorf("%w: a lockspace opened read-only cannot be joined", ErrInvalid)
	case o.HostName == "" || strings.Contains(o.HostName, "\x00"):
		return fmt.Errorf("%w: host name %q is empty or has a NUL", ErrInvalid, o.HostName)
	}
	if err := checkSeconds("the fence timeout", o.FenceTimeout, minFenceTimeout, maxFenceTimeout); err != nil {
		return err
	}
	if limit := cmp.Or(open.SanlockWatchdogTimeout, delta.DefaultFence); o.FenceTimeout > limit {
		return fmt.Errorf("%w: the fence timeout is %gs, but sanlock hosts would take our leases after their watchdog timeout of %gs",
			ErrInvalid, o.FenceTimeout.Seconds(), limit.Seconds())
	}
	return checkLength("host name", o.HostName, MaxHostName)
}

// Join claims a host ID. That takes 2T, and up to 8T + W more if the ID's last
// user did not leave. Such an ID is only for that user's machine; see
// [Lockspace.Forget]. The context limits only the joining; a claim that is
// cut short is left to expire.
func (ls *Lockspace) Join(ctx context.Context, o JoinOptions) (*Host, error) {
	return ls.join(ctx, o, slots.Config{})
}

// Rejoin joins again, as a new generation, after h has failed. That frees h's
// leases at once, so all work under them must have ended; it waits until they
// have been released. It fails while a write that timed out may still land.
// progress replaces that of the options, and may be nil.
func (h *Host) Rejoin(ctx context.Context, progress func(message string)) (*Host, error) {
	if h.member.Check() == nil {
		return nil, fmt.Errorf("%w: the host is still joined", ErrInvalid)
	}
	h.Abandon(ErrNotJoined) // waits for a renewal that is still under way
	if err := h.queues.awaitEmpty(ctx); err != nil {
		return nil, err
	}
	if !h.member.Settled() {
		return nil, blockio.ErrPending
	}
	o := h.options
	o.Progress = progress
	return h.ls.join(ctx, o, slots.Config{Previous: h.member})
}

func (ls *Lockspace) join(ctx context.Context, o JoinOptions, c slots.Config) (*Host, error) {
	if err := ls.configure(&o, &c); err != nil {
		return nil, err
	}
	member, err := slots.Join(ctx, ls.space, c)
	if err != nil {
		return nil, err
	}
	return newHost(ls, member, o, c.Timeouts), nil
}

// configure fills in the defaults of o, and c from those.
func (ls *Lockspace) configure(o *JoinOptions, c *slots.Config) error {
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

func (ls *Lockspace) timeouts(o JoinOptions) delta.Timeouts {
	return delta.Timeouts{IO: ls.info.IOTimeout, Fence: cmp.Or(o.FenceTimeout, min(maxFenceTimeout, ls.options.SanlockWatchdogTimeout))}
}

// checkTimeouts refuses what a claim could cut short: one that loses can land
// late, and without a witness the winner is then judged by it.
func (ls *Lockspace) checkTimeouts(o JoinOptions) error {
	ours, claims := ls.timeouts(o), ls.space.ClaimTimeouts()
	if ours.Dead() <= claims.Dead() || ls.space.HasWitnesses() {
		return nil
	}
	return fmt.Errorf("%w: with an I/O timeout of %gs and a fence timeout of %gs a lease lasts %gs, but lockspace %q, whose I/O timeout is %gs, guarantees only %gs; lower one of them, or format it with a longer one",
		ErrInvalid, ours.IO.Seconds(), ours.Fence.Seconds(), ours.Dead().Seconds(), ls.info.Name, claims.IO.Seconds(), claims.Dead().Seconds())
}
