package grant

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

var errReleased = errors.New("the lease was released")

// Lease is a caller's part in a grant. Package lease documents its methods.
type Lease struct {
	*grant
	requested func(force bool)
	process   Process // ordered by grant.disk

	once env.Line // makes a second Release wait for the first

	ctx context.Context
	end context.CancelCauseFunc

	// Guarded by queues.mu.
	token    uint64
	released bool
	asked    Request // the last that was passed on
	outcome  Outcome
}

func (l *Lease) Context() context.Context { return l.ctx }

func (l *Lease) Resource() Resource {
	r := l.resource
	r.lane = 0
	return r
}

func (l *Lease) SetExitStatus(status uint8) error {
	l.host.queues.mu.Lock()
	l.outcome.Exited, l.outcome.Status = true, status
	l.host.queues.mu.Unlock()
	if recorder, ok := l.claim.(Recorder); ok && status == 0 {
		return l.explain(l.whileHeld(recorder.Succeed))
	}
	return nil
}

func (l *Lease) Revoke(cause error) {
	l.host.queues.mu.Lock()
	l.outcome.Revoked = true
	l.host.queues.mu.Unlock()
	l.end(cause)
}

func (l *Lease) Token() uint64 {
	q := l.host.queues
	q.mu.Lock()
	defer q.mu.Unlock()
	return l.token
}

// whileHeld runs fn in its turn at the disk, if the lease is still good then.
func (l *Lease) whileHeld(fn func() error) error {
	return l.onDisk(func() error {
		q := l.host.queues
		q.mu.Lock()
		released := l.released
		q.mu.Unlock()
		if released {
			return errReleased
		}
		if err := l.host.Check(); err != nil {
			return err
		}
		return fn()
	})
}

func (l *Lease) SetNote(note string) error {
	return l.whileHeld(func() error {
		l.process.Note = note
		return l.show()
	})
}

func (l *Lease) SetValue(value []byte) error {
	return l.whileHeld(func() error {
		if l.Token() == 0 {
			return errs.ErrShared
		}
		return l.explain(l.claim.SetValue(value))
	})
}

func (l *Lease) show() error {
	l.shown = l
	return l.claim.Describe(l.process)
}

func (l *Lease) Release() error { return l.once.Do(l.host.env, l.release) }

func (l *Lease) release() error {
	last, outcome := false, Outcome{}
	l.host.queues.update(l.resource, func(*waitQueue) {
		if !l.released {
			l.released, l.leases = true, slices.DeleteFunc(l.leases, func(o *Lease) bool { return o == l })
			if last, outcome = len(l.leases) == 0, l.outcome; last {
				l.stage = releasing // tries wait for it now, instead of failing
			}
		}
	})
	l.end(errReleased)
	return l.onDisk(func() error {
		if !last {
			l.showAnother()
			return nil
		} else if recorder, ok := l.claim.(Recorder); ok {
			recorder.Conclude(outcome)
		}
		if err := l.giveUp(); err != nil {
			return fmt.Errorf("releasing %q: %w", l.resource.Name, err)
		}
		return nil
	})
}

// showAnother keeps other hosts from seeing a sharer that has gone.
func (l *Lease) showAnother() {
	var next *Lease
	q := l.host.queues
	q.mu.Lock()
	if len(l.leases) > 0 {
		next = l.leases[len(l.leases)-1]
	}
	q.mu.Unlock()
	if next != nil && l.shown == l {
		_ = next.show() // it is only a description
	}
}

func (l *Lease) Downgrade() error {
	return l.whileHeld(func() error {
		if err := l.claim.CanShare(); err != nil || l.Token() == 0 {
			return err
		}
		l.host.queues.update(l.resource, func(*waitQueue) { l.token = 0 })
		err := l.claim.Share()
		if l.setStage(exclusive, shared); err != nil {
			l.keepRetracting()
		}
		return l.explain(err)
	})
}

func (l *Lease) Upgrade(ctx context.Context) error {
	return l.whileHeld(func() error {
		if l.Token() != 0 {
			return nil
		}
		if err := l.beginUpgrade(); err != nil {
			return err
		}
		defer l.setStage(upgrading, shared)
		if err := l.settle(); err != nil {
			return l.explain(err)
		}
		return l.explain(l.winAsSharer(ctx))
	})
}

func (l *Lease) beginUpgrade() (err error) {
	q := l.host.queues
	q.update(l.resource, func(*waitQueue) {
		switch {
		case l.released:
			err = errReleased
		case len(l.leases) > 1:
			err = q.held(l.resource)
		default:
			l.stage = upgrading
		}
	})
	return err
}

// winAsSharer ignores the queue, since those in it wait for us anyway.
func (l *Lease) winAsSharer(ctx context.Context) error {
	c := l.claim
	if err := cmp.Or(c.Acquire(ctx, queue.Want{}), l.host.Check()); err != nil {
		if c.Token() != 0 && c.Retract() != nil {
			l.keepRetracting()
		}
		return err
	}
	l.host.queues.update(l.resource, func(*waitQueue) { l.token = c.Token() })
	l.setStage(upgrading, exclusive)
	return nil
}
