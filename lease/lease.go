package lease

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

var errReleased = errors.New("the lease was released")

// Lease is a hold on a resource, exclusive or shared. It needs no renewal of its
// own: it lasts until it is released, or its host fails.
type Lease struct {
	*hold
	requested func(force bool)
	tag       ondisk.Tag // ordered by hold.disk

	once env.Line // makes a second Release wait for the first

	ctx context.Context
	end context.CancelCauseFunc

	// Guarded by queues.mu.
	token    uint64
	released bool
	asked    ondisk.Request // the last that was passed on
}

// Context ends when the lease is lost or released. After a loss its cause is an
// [ErrNotJoined], and work under the lease must stop.
func (l *Lease) Context() context.Context { return l.ctx }

// Resource returns what the lease is on.
func (l *Lease) Resource() Resource { return l.resource }

// Token returns the fencing token, or 0 while the lease is shared. Each exclusive
// grant of a resource's name, on any host, has a higher one than all before it.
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
		if err := l.host.check(); err != nil {
			return err
		}
		return fn()
	})
}

// SetNote replaces the text, at most [MaxNote] bytes, that other hosts see
// beside this hold. Of the sharers on one host, they see the last to set one.
func (l *Lease) SetNote(note string) error {
	if len(note) > MaxNote {
		return fmt.Errorf("%w: the note is %d bytes; the limit is %d", ErrTooLong, len(note), MaxNote)
	}
	return l.whileHeld(func() error {
		l.tag.Note = note
		return l.show()
	})
}

func (l *Lease) show() error {
	l.shown = l
	return l.claim.Describe(l.tag)
}

// Release gives the lease up, and returns nil once it keeps no other host out. All
// work under it must have ended. After an error the release goes on in the
// background. A lease that was lost must be released too; calling it again does
// nothing.
func (l *Lease) Release() error { return l.once.Do(l.host.ls.env, l.release) }

// Close is Release, for an [io.Closer].
func (l *Lease) Close() error { return l.Release() }

func (l *Lease) release() error {
	last := false
	l.host.queues.update(l.resource, func(*line) {
		if !l.released {
			l.released, l.leases = true, slices.DeleteFunc(l.leases, func(o *Lease) bool { return o == l })
			if last = len(l.leases) == 0; last {
				l.stage = releasing // tries wait for it now, instead of failing
			}
		}
	})
	l.end(errReleased)
	return l.onDisk(func() error {
		if !last {
			l.showAnother()
		} else if err := l.giveUp(); err != nil {
			return fmt.Errorf("releasing %q: %w", l.resource.name, err)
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

// Downgrade makes an exclusive lease shared, with no moment in between. On a
// resource that cannot be shared it returns [ErrUnsupported] and changes nothing.
// After any other error the lease is shared, but keeps other hosts out until a
// retry in the background succeeds.
func (l *Lease) Downgrade() error {
	return l.whileHeld(func() error {
		if err := l.area.CanShare(); err != nil || l.Token() == 0 {
			return err
		}
		l.host.queues.update(l.resource, func(*line) { l.token = 0 })
		err := l.claim.Share()
		if l.setStage(exclusive, shared); err != nil {
			l.keepRetracting()
		}
		return l.explain(err)
	})
}

// Upgrade makes a shared lease exclusive, with a new token. It does not wait for
// other sharers, but returns a [*HeldError]. After an error the lease is still
// shared. To wait, release it and acquire it again.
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
	q.update(l.resource, func(*line) {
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
	c.Want = queue.Want{}
	if err := cmp.Or(c.Acquire(ctx), l.host.check()); err != nil {
		if c.Lver() != 0 && c.Retract() != nil {
			l.keepRetracting()
		}
		return err
	}
	l.host.ls.observer(l.resource.name)(c.Lver(), nil)
	l.host.queues.update(l.resource, func(*line) { l.token = c.Lver() })
	l.setStage(upgrading, exclusive)
	return nil
}
