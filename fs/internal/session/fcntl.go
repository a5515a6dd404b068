package session

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/proc"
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

// RangeCall is a call of fcntl about a lock.
type RangeCall struct {
	caller.Thread
	Owner uint64 // as the kernel names it
	Range
}

// process leaves a caller that cannot be seen to be refused where it would get a lease.
func (c RangeCall) process() caller.Process {
	p, _ := c.Identify()
	return p
}

// LockRange is F_SETLK and its kin. An owner holds the lease while it has any range
// locked, and exclusively while it has any locked so.
func (f *File) LockRange(ctx context.Context, c RangeCall, m Mode, wait bool) (Receipt, error) {
	owners, process := &f.space.owners, c.process()
	for {
		owners.noticeCloses(f.Name)
		o, err := owners.enter(ctx, f, c.Owner, process, wait)
		if err != nil {
			return nil, err
		}
		try := func() (Receipt, error) { return o.lock(ctx, f, c, m, wait) }
		receipt, err := try()
		if wait && IsHeld(err) {
			receipt, err = o.awaitUpgrade(ctx, try)
		}
		if owners.leave(o); err != errOwnerEnded {
			return receipt, err
		}
	}
}

// UnlockRange is F_UNLCK.
func (f *File) UnlockRange(ctx context.Context, c RangeCall) error {
	owners := &f.space.owners
	owners.noticeCloses(f.Name)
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
	f.space.releases.settle(f.Name)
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
		if !wait && o.file.waiting.Load() && o.file.holding.Load() == nil {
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
func (o *owner) lock(ctx context.Context, through *File, c RangeCall, m Mode, wait bool) (Receipt, error) {
	if err := o.beginTurn(ctx, wait); err != nil {
		return nil, err
	}
	defer o.endTurn()
	s := through.space
	s.owners.mu.Lock()
	own, others := o.without(through, c.Range)
	s.owners.mu.Unlock()
	now := own.with(c.Range, m)
	if len(now)+len(others) > maxRanges {
		return nil, errTooManyRanges
	}
	receipt, err := o.file.lock(ctx, c.Thread, append(others, now...).mode(), wait, keepShare)
	if err != nil {
		return nil, err
	}
	l := &fileLocks{ranges: now}
	if o.perProcess {
		l.kept, l.closers = s.owners.keep(through, o.process.PID, c.TID), []*File{through}
	}
	s.owners.mu.Lock()
	defer s.owners.mu.Unlock()
	if o.hasEnded() {
		return nil, errOwnerEnded
	}
	if o.perProcess && len(o.locks) == 0 {
		go s.owners.watch(s.mount.Conn.Context(), o)
	}
	o.drop(through, c.Range)
	o.locks[through.identity] = l
	return receipt, nil
}

func (o *owner) unlock(ctx context.Context, through *File, c RangeCall) (err error) {
	if err := o.beginTurn(ctx, false); err != nil {
		return err
	}
	defer o.endTurn()
	t := &o.file.space.owners
	t.mu.Lock()
	was, now := o.locked(), slices.Concat(o.without(through, c.Range))
	t.mu.Unlock()
	switch {
	case len(was) == 0:
		return nil
	case len(now) > maxRanges:
		return errTooManyRanges
	case len(now) == 0:
		err = o.file.unlock(ctx, c.Thread)
	case now.mode() != was.mode():
		_, err = o.file.lock(ctx, c.Thread, Shared, false, keepShare)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if o.file.holding.Load() == nil {
		o.file.use.byOpen = false
		t.end(o)
	} else if err == nil {
		o.drop(through, c.Range)
	}
	return err
}

// awaitUpgrade tries until the other sharers have gone.
func (o *owner) awaitUpgrade(ctx context.Context, try func() (Receipt, error)) (Receipt, error) {
	s, name := o.file.space, o.file.Name
	if !s.owners.beginUpgrade(o) {
		return nil, ErrDeadlock
	}
	defer s.owners.endUpgrade(o)
	waiter := o.process
	if err := s.waiters.add(name, &waiter); err != nil {
		return nil, err
	}
	defer s.waiters.remove(name, &waiter)
	for pause := leastUpgradePause; ; pause = min(2*pause, mostUpgradePause) {
		select {
		case <-time.After(pause):
		case <-o.ended:
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
		if receipt, err := try(); !IsHeld(err) {
			return receipt, err
		}
	}
}

// beginUpgrade refuses the second of two sharers that would wait for each other.
func (t *ownerTable) beginUpgrade(o *owner) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if slices.ContainsFunc(t.byName[o.file.Name], func(other *owner) bool { return other != o && other.upgrading > 0 && !other.hasEnded() }) {
		return false
	}
	o.upgrading++
	return true
}

func (t *ownerTable) endUpgrade(o *owner) {
	t.mu.Lock()
	defer t.mu.Unlock()
	o.upgrading--
}

// Rival is a holder that is in the way of a lock.
type Rival struct {
	Mode Mode
	PID  int // 0 unless it took the lease through this mount
}

// Rival is F_GETLK. It returns nil if no holder is in the way.
func (f *File) Rival(c RangeCall, m Mode) (*Rival, error) {
	s := f.space
	s.owners.noticeCloses(f.Name)
	own, rival := s.owners.lookUp(f, c.Owner, c.process().ID)
	if rival != nil {
		return rival, nil
	}
	grants := s.grantsNamed(f.Name)
	for _, g := range grants {
		if (own == nil || g.grant != own.grant) && (m == Exclusive || g.mode == Exclusive) {
			return &Rival{g.mode, g.taker.PID}, nil
		}
	}
	status, err := s.inspectName(f.Name)
	if err != nil || status.Problem != nil {
		return nil, errors.Join(err, status.Problem)
	}
	switch others := len(otherHosts(status, grants)) > 0; {
	case len(status.Pins) > 0, others && (status.State == lease.Exclusive || status.Slots > 0):
		return &Rival{Mode: Exclusive}, nil
	case others && m == Exclusive:
		return &Rival{Mode: Shared}, nil
	}
	return nil, nil
}

// lookUp returns the grant that an owner has or would adopt, or else who has adopted that.
func (t *ownerTable) lookUp(f *File, id uint64, process proc.ID) (own *holding, adopter *Rival) {
	t.mu.Lock()
	defer t.mu.Unlock()
	switch o, other := t.find(f, id, process), t.borrower(f); {
	case o != nil:
		return o.file.holding.Load(), nil
	case !f.use.byOpen:
		return nil, nil
	case other != nil:
		return nil, &Rival{other.locked().mode(), other.process.PID}
	}
	return f.holding.Load(), nil
}
