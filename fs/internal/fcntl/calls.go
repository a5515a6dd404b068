package fcntl

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/lease"
)

const (
	// An upgrade cannot queue, since it keeps the shared lease. It tries again after pauses between these.
	leastUpgradePause = 5 * time.Millisecond
	mostUpgradePause  = 200 * time.Millisecond
	// turnPoll is how often a try looks whether the call ahead of it has begun to wait.
	turnPoll = 5 * time.Millisecond
)

var (
	errOwnerEnded = errors.New("the owner's locks ended during the call")
	errOtherOpen  = errors.New("the lock came through another open, which may be of another file with this name; unlock or close the descriptor that locked")
)

// Call is a call of fcntl about a lock.
type Call struct {
	caller.Thread
	Owner uint64 // as the kernel names it
	Range
}

// process leaves a caller that cannot be seen to be refused where it would get a lease.
func (c Call) process() caller.Process {
	p, _ := c.Identify()
	return p
}

// Lock is F_SETLK and its kin. An owner holds the lease while it has any range
// locked, and exclusively while it has any locked so.
func (f *File) Lock(ctx context.Context, c Call, shared bool, wait bool) (receipt func(), err error) {
	owners, process := f.table, c.process()
	for {
		owners.NoticeCloses(f.name)
		o, err := owners.enter(ctx, f, c.Owner, process, wait)
		if err != nil {
			return nil, err
		}
		try := func() (func(), error) { return o.lock(ctx, f, c, shared, wait) }
		receipt, err := try()
		if wait && isHeld(err) {
			receipt, err = owners.awaitUpgrade(ctx, o, try)
		}
		if owners.leave(o); err != errOwnerEnded {
			return receipt, err
		}
	}
}

// Unlock is F_UNLCK.
func (f *File) Unlock(ctx context.Context, c Call) error {
	owners := f.table
	owners.NoticeCloses(f.name)
	process := c.process().ID
	misses := owners.misses(f, c, process)
	if o := owners.join(f, c.Owner, process); o != nil {
		err := o.unlock(ctx, f, c)
		// An owner that waits for the lease has nothing locked.
		if owners.leave(o); err != nil && err != errOwnerEnded && err != ErrWouldWait {
			return err
		}
	}
	if misses {
		return errOtherOpen
	}
	return nil
}

// beginTurn waits for the owner's other calls. Without wait, it does not wait for one that waits for a holder.
func (o *owner) beginTurn(ctx context.Context, wait bool) error {
	var poll <-chan time.Time
	for mine := false; !mine; {
		select {
		case o.turn <- struct{}{}:
			mine = true // even if ctx has ended
			continue
		default:
		}
		if !wait && o.taker.Waits() {
			return ErrWouldWait
		} else if !wait {
			poll = time.After(turnPoll)
		}
		select {
		case o.turn <- struct{}{}:
			mine = true
		case <-poll:
		case <-ctx.Done():
			return context.Cause(ctx)
		}
	}
	if o.hasEnded() {
		o.endTurn()
		return errOwnerEnded
	}
	return nil
}

func (o *owner) endTurn() { <-o.turn }

// lock waits for a lease that the owner does not have, but not for an upgrade.
func (o *owner) lock(ctx context.Context, through *File, c Call, shared bool, wait bool) (receipt func(), err error) {
	if err := o.beginTurn(ctx, wait); err != nil {
		return nil, err
	}
	defer o.endTurn()
	t := through.table
	t.mu.Lock()
	own, others := o.without(through, c.Range)
	t.mu.Unlock()
	now := own.with(c.Range, shared)
	if len(now)+len(others) > maxRanges {
		return nil, errTooManyRanges
	}
	receipt, err = o.taker.Lock(ctx, c.Thread, append(others, now...).shared(), wait)
	if err != nil {
		return nil, err
	}
	l := &fileLocks{ranges: now}
	if o.perProcess {
		l.kept, l.closers = t.keep(through, o.process.PID, c.TID), []*File{through}
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.hasEnded() {
		return nil, errOwnerEnded
	}
	if o.perProcess && len(o.locks) == 0 {
		go t.watch(o)
	}
	o.drop(through, c.Range)
	o.locks[through.identity] = l
	return receipt, nil
}

func (o *owner) unlock(ctx context.Context, through *File, c Call) (err error) {
	if err := o.beginTurn(ctx, false); err != nil {
		return err
	}
	defer o.endTurn()
	t := through.table
	t.mu.Lock()
	was, now := o.locked(), slices.Concat(o.without(through, c.Range))
	t.mu.Unlock()
	switch {
	case len(was) == 0:
		return nil
	case len(now) > maxRanges:
		return errTooManyRanges
	case len(now) == 0:
		err = o.taker.Unlock(ctx, c.Thread)
	case now.shared() != was.shared():
		_, err = o.taker.Lock(ctx, c.Thread, true, false)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if !o.taker.Holds() {
		if o.borrowed != nil {
			o.borrowed.byOpen = false
		}
		t.end(o)
	} else if err == nil {
		o.drop(through, c.Range)
	}
	return err
}

// awaitUpgrade tries until the other sharers have gone.
func (t *Table) awaitUpgrade(ctx context.Context, o *owner, try func() (func(), error)) (receipt func(), err error) {
	if !t.beginUpgrade(o) {
		return nil, ErrDeadlock
	}
	defer t.endUpgrade(o)
	end, err := o.taker.ShowWaiter(new(o.process))
	if err != nil {
		return nil, err
	}
	defer end()
	for pause := leastUpgradePause; ; pause = min(2*pause, mostUpgradePause) {
		select {
		case <-time.After(pause):
		case <-o.ended:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if receipt, err := try(); !isHeld(err) {
			return receipt, err
		}
	}
}

// beginUpgrade refuses the second of two sharers that would wait for each other.
func (t *Table) beginUpgrade(o *owner) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(t.byName[o.name], func(other *owner) bool { return other != o && other.upgrading > 0 && !other.hasEnded() }) {
		return false
	}
	o.upgrading++
	return true
}

func (t *Table) endUpgrade(o *owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o.upgrading--
}

// Rival is a holder that is in the way of a lock.
type Rival struct {
	Shared bool
	PID    int // 0 unless it took the lease through this mount
}

// LookUp returns the Taker that a caller's locks have or would adopt, if any, or else who has adopted that.
func (f *File) LookUp(c Call) (own Taker, adopter *Rival) {
	t := f.table
	t.NoticeCloses(f.name)
	process := c.process().ID
	t.mu.Lock()
	defer t.mu.Unlock()
	switch o, other := t.find(f, c.Owner, process), t.borrower(f); {
	case o != nil:
		return o.taker, nil
	case !f.byOpen:
		return nil, nil
	case other != nil:
		return nil, &Rival{other.locked().shared(), other.process.PID}
	}
	return f.taker, nil
}

func isHeld(err error) bool { return errors.As(err, new(*lease.HeldError)) }
