package lease

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/paxos"
)

// releaseRetry is the pause between attempts at a release that failed.
const releaseRetry = 250 * time.Millisecond

var errReleased = errors.New("the lease was released")

// Lease is an exclusive hold on a resource. It needs no renewal of its own: it
// lasts until it is released, or its host fails.
type Lease struct {
	host  *Host
	turn  *turn
	area  *paxos.Area
	claim *paxos.Claim
	token uint64
	since time.Duration

	ctx context.Context
	end context.CancelCauseFunc

	mu       sync.Mutex
	released bool
	last     chan struct{} // closed when the latest call has finished with the disk
}

// Context ends when the lease is lost or released. After a loss its cause is an
// [ErrNotJoined], and work under the lease must stop.
func (l *Lease) Context() context.Context { return l.ctx }

// Resource returns what the lease is on.
func (l *Lease) Resource() Resource { return l.turn.resource }

// Token returns the fencing token. Each grant of a resource's name, on any host,
// has a higher one than all before it.
func (l *Lease) Token() uint64 { return l.token }

// SetNote replaces the text, at most [MaxNote] bytes, that other hosts see
// beside this hold.
func (l *Lease) SetNote(note string) error {
	if len(note) > MaxNote {
		return fmt.Errorf("%w: the note is %d bytes; the limit is %d", ErrTooLong, len(note), MaxNote)
	}
	done, ok := l.inOrder(false)
	if !ok {
		return errReleased
	}
	defer close(done)
	if err := l.host.check(); err != nil {
		return err
	}
	return l.claim.SetNote(note)
}

// Release gives the lease up, and returns nil once other hosts can take it. All
// work under it must have ended. After an error the release goes on in the
// background. A lease that was lost must be released too; calling it again does
// nothing.
func (l *Lease) Release() error {
	l.host.queues.release(l.turn)
	l.end(errReleased)
	done, ok := l.inOrder(true)
	if !ok {
		return nil
	}
	defer close(done)
	if err := l.giveUp(); err != nil {
		return fmt.Errorf("releasing %q: %w", l.area.Name, err)
	}
	return nil
}

// inOrder waits for earlier calls on the lease, and reports whether it is still
// held. If so, the caller closes done when it has finished.
func (l *Lease) inOrder(release bool) (done chan struct{}, ok bool) {
	l.mu.Lock()
	previous, ok := l.last, !l.released
	if ok {
		done = make(chan struct{})
		l.last, l.released = done, release
	}
	l.mu.Unlock()
	if previous != nil {
		l.host.ls.env.Wait(env.Forever, previous)
	}
	return done, ok
}

// giveUp ends the claim and passes the turn on. If the storage fails, the turn
// is kept until a retry succeeds: the lease may still be ours on disk.
func (l *Lease) giveUp() error {
	h := l.host
	h.queues.release(l.turn)
	err := l.releaseOnDisk()
	if err == nil || h.check() != nil {
		h.queues.leave(l.turn, l.courtesy())
		return err
	}
	// Leave and Rejoin wait for the turn, and so for this goroutine.
	h.ls.env.Go(func() {
		defer h.queues.leave(l.turn, 0)
		for began, err := h.ls.env.Now(), err; err != nil; err = l.releaseOnDisk() {
			hopeless := !transient(err) || h.ls.env.Now()-began > h.timeouts.Fail()
			h.queues.trouble(l.turn, fmt.Errorf("resource %q: an earlier release has not finished: %w", l.area.Name, err), hopeless)
			if env.Sleep(h.ctx, h.ls.env, releaseRetry) != nil {
				return
			}
		}
	})
	return err
}

func (l *Lease) releaseOnDisk() error {
	if err := l.host.member.Check(); err != nil {
		return err
	}
	// The engine's holds guard its own writes elsewhere, until they have landed.
	if l.turn.brief && l.token != 0 && l.host.member.Pending() {
		return blockio.ErrPending
	}
	return l.claim.Release()
}

// courtesy is how long the next local caller leaves the lease free, so that a
// waiter polling from another host has a chance against a busy line here.
func (l *Lease) courtesy() time.Duration {
	if l.token == 0 {
		return 0
	}
	return min((l.host.ls.env.Now()-l.since)/8, maxPoll)
}
