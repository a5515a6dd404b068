package session

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/lease"
)

// SetTerms says how the file will take its lease: with which note, slots or period.
func (f *File) SetTerms(o lease.AcquireOptions) error {
	err := o.Check(f.space.Lockspace.Info())
	if err == nil {
		f.terms.Store(&o)
	}
	return err
}

// options are the file's terms, for a lock in that mode. Slots are a way of sharing.
func (f *File) options(m Mode) (o lease.AcquireOptions, err error) {
	o = *cmp.Or(f.terms.Load(), &o)
	if o.Shared = m == Shared && o.Slots == 0; m != Shared && o.Slots != 0 {
		return o, fmt.Errorf("%w: one of several slots is not exclusive", lease.ErrInvalid)
	}
	return o, nil
}

// Refusal returns why the file's last try got no lease, or nil.
func (f *File) Refusal() error { return *cmp.Or(f.refusal.Load(), new(error)) }

// SetExitStatus is for the history.
func (f *File) SetExitStatus(status uint8) error {
	h := f.holding.Load()
	if h == nil {
		return ErrNoLease
	}
	return h.lease.SetExitStatus(status)
}

// History returns that of the file's resource.
func (f *File) History() ([]lease.PastHold, error) {
	f.space.releases.settle(f.Name)
	history, err := f.space.Lockspace.History(f.Resource())
	return history, f.space.OrStale(err)
}

// Pin pins whatever has the file's name. It needs no guard, since a pin is never lost.
func (f *File) Pin(ctx context.Context, t caller.Thread, o lease.AcquireOptions, timeout time.Duration) error {
	if !f.space.mount.Owner.LetsWrite(t) {
		return ErrDenied
	}
	if f.space.releases.settle(f.Name); timeout != 0 {
		var cancel context.CancelFunc
		ctx, cancel = context.WithTimeoutCause(ctx, timeout, ErrWaitedTooLong)
		defer cancel()
	}
	for r := f.Resource(); ; {
		err := f.space.withSession(ctx, func(ctx context.Context, s *session) error { return s.host.Pin(ctx, r, o) })
		if err == nil {
			f.space.Log.Info("pinned", "name", f.Name, "uid", t.UID)
		}
		if !errors.Is(err, lease.ErrNotFound) {
			return err
		} else if r, _, err = f.space.Create(ctx, f.Name); err != nil {
			return err
		}
	}
}

// Unpin removes this host's pin, or that of the host with that name.
func (f *File) Unpin(ctx context.Context, t caller.Thread, hostName string) (removed bool, err error) {
	if !f.space.mount.Owner.LetsWrite(t) {
		return false, ErrDenied
	}
	err = f.space.withSession(ctx, func(ctx context.Context, s *session) (err error) {
		removed, err = s.host.Unpin(ctx, f.Resource(), hostName)
		return err
	})
	if removed {
		f.space.Log.Info("unpinned", "name", f.Name, "host_name", cmp.Or(hostName, f.space.Join.HostName), "uid", t.UID)
	} else if errors.Is(err, lease.ErrNotFound) {
		return false, nil
	}
	return removed, err
}
