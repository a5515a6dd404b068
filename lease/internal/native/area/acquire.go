package area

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
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

var (
	// errBeaten says that our claim met another, and has been withdrawn.
	errBeaten = errors.New("another host has claimed it too")
	// errOutdated says that a holder turned out to be gone, after the scan had begun.
	errOutdated = errors.New("its holder has gone")
)

// briefPatience is how long a try waits for a claim that is no hold.
const briefPatience = time.Second

// EndedError says that the resource has been deleted, though it may still have its entry.
type EndedError struct {
	// Highest is the highest of the area's ballots.
	Highest uint64
}

func (*EndedError) Error() string { return errs.ErrNotFound.Error() }
func (*EndedError) Unwrap() error { return errs.ErrNotFound }

// Acquire takes the lease, or returns a *queue.Conflict. Whoever withdraws tries again,
// and gives up only for a claim that it sees beforehand, so of several rivals one wins.
func (c *Claim) Acquire(ctx context.Context, w queue.Want) error {
	if c.Amends {
		w.Tracker = nil // those in the queue may be waiting for us
	}
	return c.attempt(ctx, w, func(beaten bool) error { return c.round(w, beaten) })
}

// MayJoin returns a *queue.Conflict if one more local sharer would keep another host from its turn.
func (c *Claim) MayJoin(ctx context.Context, w queue.Want) error {
	return c.attempt(ctx, w, func(bool) error {
		v, err := c.scan(false)
		if err = cmp.Or(err, c.member.Recovering()); err != nil {
			return err
		}
		defer func() { c.place.Ticket = 0 }()
		if conflict := c.giveWay(v, w, nil, false); conflict != nil {
			return conflict
		}
		return nil
	})
}

func (c *Claim) attempt(ctx context.Context, w queue.Want, round func(beaten bool) error) error {
	var progress queue.Progress
	for e, began, beaten := c.set.Env, c.set.Env.Now(), 0; ; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		roundBegan := e.Now()
		err := c.with(func() error { return round(beaten > 0) })
		took := max(e.Now()-roundBegan, 200*time.Microsecond)
		pause := env.Jitter(e, min(max((e.Now()-began)/4, took), 50*time.Millisecond))
		switch conflict, _ := errors.AsType[*queue.Conflict](err); {
		case err == errOutdated:
			continue
		case err == errBeaten:
			beaten++
			pause = time.Duration(e.Random() % uint64(min(took<<min(beaten-1, 5), c.set.Timeout)))
		case conflict != nil && conflict.Brief && !w.Blocking && e.Now()-began < briefPatience:
		case conflict == nil || !conflict.Queued || w.Blocking || progress.Seen(conflict):
			return err // a try gives way only to a waiter that shows life
		}
		if err := env.Sleep(ctx, e, pause); err != nil {
			return err
		}
	}
}

// round makes one claim, and returns nil if that has given us the lease.
func (c *Claim) round(w queue.Want, beaten bool) error {
	v, err := c.look(w)
	if err = cmp.Or(err, c.member.Recovering(), c.checkLife(v.View)); err != nil {
		return err
	}
	mode := modeFor(w, v)
	if err := c.standBy(v, w, mode, beaten); err != nil {
		return err
	}
	before := c.mode // shared for an upgrade
	if err := c.propose(v.View, mode); err != nil {
		return err
	}
	if v, err = c.scan(true); err == nil && !c.passes(v) {
		err = errBeaten
	}
	if err = cmp.Or(err, c.member.Recovering()); err == nil {
		err = c.takeOver(v, w.Shared)
	}
	if err != nil {
		c.lower(before)
		return cmp.Or(c.write(), err)
	}
	return nil
}

// modeFor has a sharer settle a record first, which takes an exclusive claim.
func modeFor(w queue.Want, v scanned) layout.Mode {
	if w.Shared && !v.InDoubt() {
		return layout.Shared
	}
	return layout.Exclusive
}

// propose makes our block a claim.
func (c *Claim) propose(v store.View, mode layout.Mode) error {
	ballot := max(v.Highest(func(b store.Block) uint64 { return b.Ballot }), c.own.Ballot, c.Life, c.Above, c.set.Floor)
	if mode == layout.Exclusive {
		// The clock lifts tokens over a restore or a new init. One that is far out would use them up.
		const sane = 1 << 52
		if ballot++; c.set.Env.Wall().UnixMicro() < sane {
			ballot = max(ballot, uint64(max(0, c.set.Env.Wall().UnixMicro())))
		}
	}
	if ballot > layout.MaxBallot {
		return fmt.Errorf("%w: its tokens have reached 2^53", errs.ErrUnsupported)
	}
	if c.mode == layout.Unclaimed {
		c.hold.Began = c.now()
	}
	c.setMode(mode)
	c.ballot, c.own.Ballot, c.own.Since = ballot, ballot, c.set.Env.Now()
	c.own.Turn = v.Highest(func(b store.Block) uint64 { return b.Turn }) + 1
	return nil
}

// passes judges our claim by the scan that followed it.
func (c *Claim) passes(v scanned) bool {
	if len(c.conflicts(v, c.own.Mode)) > 0 {
		return false
	} else if c.own.Mode == layout.Shared {
		return !v.InDoubt()
	}
	return !slices.ContainsFunc(v.Blocks, func(b store.Block) bool { return b.Slot != c.member.Own.Slot && b.Ballot >= c.own.Ballot })
}

// takeOver readies a claim that has passed for use.
func (c *Claim) takeOver(v scanned, share bool) error {
	if c.own.Mode == layout.Exclusive {
		c.token = c.own.Ballot
	}
	if v.InDoubt() {
		if err := c.settle(); err != nil {
			return err
		}
	}
	if HasEnded(c.top.Record, c.Life) {
		return &EndedError{c.own.Ballot}
	}
	if conflict, err := c.crowd(v, c.top.Record); conflict != nil || err != nil {
		return cmp.Or(err, errBeaten)
	}
	if c.place.Ticket = 0; share && c.token != 0 {
		if err := c.share(); err != nil {
			return err
		}
	}
	c.beginHold(!share)
	return nil
}

// HasEnded reports whether a record says that the resource with that life has been deleted.
func HasEnded(r layout.Record, life uint64) bool {
	return life != 0 && (r.Life > life || r.Life == life && r.Ended)
}

// checkLife needs no lease. An end that is in doubt may yet be undone.
func (c *Claim) checkLife(v store.View) error {
	if r := v.Record(); HasEnded(r, c.Life) && (r.Life > c.Life || !v.InDoubt()) {
		return &EndedError{v.Highest(func(b store.Block) uint64 { return b.Ballot })}
	}
	return nil
}

func (c *Claim) Exists() error {
	if c.Life == 0 {
		return nil
	}
	v, err := c.set.Scan(c.area)
	return cmp.Or(err, c.checkLife(v))
}

// conflicts returns the claims that one of that mode cannot stand beside, oldest first.
func (c *Claim) conflicts(v scanned, mode layout.Mode) (claims []store.Block) {
	for _, b := range v.Blocks {
		if b.Slot != c.member.Own.Slot && b.Mode != layout.Unclaimed && max(b.Mode, mode) == layout.Exclusive && !v.isGone(b) {
			claims = append(claims, b)
		}
	}
	slices.SortStableFunc(claims, func(a, b store.Block) int { return cmp.Compare(a.Ballot, b.Ballot) })
	return claims
}

// holder returns the conflict with the first of some claims, unless their hosts turn out to be dead.
func (c *Claim) holder(claims []store.Block) (*queue.Conflict, error) {
	for _, b := range claims {
		// A slow disk can show a block that is newer than the heartbeats from the others.
		if c.set.Peer(b.Slot).Generation < b.Generation {
			if err := c.set.Survey(); err != nil {
				return nil, err
			}
		}
		switch p := c.set.Peer(b.Slot); {
		case p.Generation < b.Generation && p.Problem == nil:
			return nil, errCopied
		case b.Generation < p.Generation || b.Generation <= c.set.Gone()[b.Slot]:
		case p.Liveness == delta.Dead:
			if err := c.member.Renew(); err != nil { // which lists it
				return nil, err
			}
		default:
			c.blocker = blocker{layout.Owner{Slot: b.Slot, Generation: b.Generation}, b.Ballot}
			return &queue.Conflict{Owner: b.Host, Shared: b.Mode == layout.Shared, Brief: b.Brief}, nil
		}
	}
	if len(claims) > 0 {
		return nil, errOutdated
	}
	return nil, nil
}
