package native

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// pinPeriod is how often a waiting Pin looks whether the pin in its way is our own.
const pinPeriod = time.Second

var (
	errPinned   = errors.New("this host has pinned it meanwhile")
	errUnpinned = errors.New("it has no such pin")
)

func (h *Host) isOwn(p layout.Pin) bool { return p.Machine == h.ls.env.Machine() && p.Name == h.Name() }

// ownPin returns nil unless it is surely there.
func (h *Host) ownPin(r grant.Resource) (pin *layout.Pin, limit int) {
	v, contents, err := h.names.contents(r)
	if i := slices.IndexFunc(contents.Pins, h.isOwn); i >= 0 && err == nil && !v.InDoubt() {
		return &contents.Pins[i], v.Record().Limit
	}
	return nil, 0
}

func (h *Host) Pin(ctx context.Context, r grant.Resource, o grant.Options) error {
	if err := cmp.Or(h.names.check(r), h.grants.Check()); err != nil {
		return err
	}
	if err := h.checkNoTwin(); err != nil {
		return err
	}
	for refusal := error(nil); ; {
		if pin, limit := h.ownPin(r); pin != nil {
			if err := h.keepPin(ctx, r, *pin, limit, o); err != errUnpinned {
				return err
			}
		} else if isHeld(refusal) {
			return refusal
		}
		if refusal = h.addPin(ctx, r, o); !isHeld(refusal) && !errors.Is(refusal, errPinned) {
			return refusal
		}
	}
}

func (h *Host) checkNoTwin() error {
	err := h.Set.Survey()
	for _, p := range h.Set.Peers() {
		if p.Slot == h.Own.Slot || p.Gone || !h.isOwn(layout.Pin{Machine: p.Origin.Machine, Name: p.Name}) {
			continue
		} else if p.Liveness == delta.Live || member.MachineOf(h.Set).Runs(p.Slot) {
			return fmt.Errorf("%w: host %d has this host's name too, and their pins could not be told apart; give each mount its own", errs.ErrInvalid, p.Host.Host)
		}
	}
	return err
}

// keepPin is for pinning twice, which changes at most the note.
func (h *Host) keepPin(ctx context.Context, r grant.Resource, pin layout.Pin, limit int, o grant.Options) error {
	if limit != o.Slots {
		return fmt.Errorf("resource %q: %w", r.Name, area.ErrOtherLimit(limit, o.Slots))
	} else if o.Note == "" || o.Note == pin.Note {
		return h.Check()
	}
	return h.amend(ctx, r, func(_ *layout.Standing, c *layout.Contents) error {
		i := slices.IndexFunc(c.Pins, h.isOwn)
		if i < 0 {
			return errUnpinned
		}
		c.Pins[i].Note = o.Note
		return nil
	})
}

// addPin waits in the queue. Our own pin can turn up meanwhile, from another call or one that was cut short.
func (h *Host) addPin(ctx context.Context, r grant.Resource, o grant.Options) error {
	e := h.ls.env
	ctx, stop := context.WithCancelCause(ctx)
	looking := e.Go(func() {
		for env.Sleep(ctx, e, pinPeriod) == nil {
			if pin, _ := h.ownPin(r); pin != nil {
				stop(errPinned)
			}
		}
	})
	defer e.Wait(env.Forever, looking)
	defer stop(nil)
	o.Brief = true
	held, err := h.takeNamed(ctx, r, o)
	if err != nil {
		return err
	}
	defer held.release()
	return held.Edit(func(s *layout.Standing, c *layout.Contents) error {
		if slices.ContainsFunc(c.Pins, h.isOwn) {
			return nil
		}
		pin := layout.Pin{Machine: e.Machine(), Name: h.Name(), HostID: int(h.Owner().Host), Ballot: held.Token(), Began: layout.TimeOf(e.Wall()), Note: o.Note}
		s.Limit, c.Pins = o.Slots, append(c.Pins, pin)
		return nil
	})
}

// Unpin removes this host's pin, or with a name the oldest that has it.
func (h *Host) Unpin(ctx context.Context, r grant.Resource, hostName string) (removed bool, err error) {
	meant := func(p layout.Pin) bool { return hostName == "" && h.isOwn(p) || p.Name == hostName }
	for {
		v, contents, err := h.names.contents(r)
		if err = cmp.Or(h.grants.Check(), err); err != nil {
			return false, err
		}
		// A holder that has committed had settled the record, and found no pin. A later mark may be a pin's.
		isHolder := func(b store.Block) bool {
			return b.Mode == layout.Exclusive && !b.Brief && b.Ballot == v.Record().Author &&
				b.Ballot >= v.Highest(func(b store.Block) uint64 { return b.Mark })
		}
		if !slices.ContainsFunc(contents.Pins, meant) && (!v.InDoubt() || slices.ContainsFunc(v.Blocks, isHolder)) {
			return false, nil
		}
		err = h.amend(ctx, r, func(_ *layout.Standing, c *layout.Contents) error {
			i := slices.IndexFunc(c.Pins, meant)
			if i < 0 {
				return errUnpinned
			}
			c.Pins = slices.Delete(c.Pins, i, i+1)
			return nil
		})
		if err == errUnpinned {
			return false, nil
		} else if !isHeld(err) {
			return err == nil, err
		} else if err := h.grants.SleepUntil(ctx, h.ls.env.Now()+queue.MaxPoll); err != nil {
			return false, err
		}
	}
}

func (h *Host) Touch(ctx context.Context, r grant.Resource, at time.Time) error {
	if err := h.names.checkFound(r); err != nil {
		return err
	}
	return h.amend(ctx, r, func(s *layout.Standing, _ *layout.Contents) error {
		s.Touched = cmp.Or(at.UnixNano(), 1)
		return nil
	})
}

// These lanes keep a change from waiting behind local callers, who may be waiting for it.
const amendLane, remakeLane = -1, -2

// amend changes a record beside any seats and pins. It does not wait for other holders.
func (h *Host) amend(ctx context.Context, r grant.Resource, change func(*layout.Standing, *layout.Contents) error) error {
	held, err := h.takeNamed(ctx, r, grant.Options{Brief: true, NoWait: true, Lane: amendLane})
	if err != nil {
		return err
	}
	defer held.release()
	return held.Edit(change)
}

func isHeld(err error) bool {
	_, held := errors.AsType[*errs.HeldError](err)
	return held
}
