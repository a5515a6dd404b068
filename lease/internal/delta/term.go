package delta

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// Term is this host's own timetable for one membership. Once it has ended, it stays
// ended, whatever the storage does next.
type Term struct {
	Timeouts Timeouts

	env   env.Env
	ctx   context.Context
	end   context.CancelCauseFunc
	tasks []<-chan struct{}

	mu       sync.Mutex
	renewed  time.Duration // taken before the last write that succeeded
	trouble  error         // why the latest renewal failed
	killAt   time.Duration // set when it ends
	renewals []Renewal
	count    uint64
	// troubled are the devices on which a write has failed, and so may yet land.
	troubled []blockio.Device
	writing  []chan struct{} // one for each write through a Gate that has not returned
}

// NewTerm returns one that has not been renewed yet. Its records are on the devices.
func NewTerm(e env.Env, timeouts Timeouts, devices ...blockio.Device) *Term {
	t := &Term{Timeouts: timeouts, env: e, troubled: devices}
	t.ctx, t.end = context.WithCancelCause(context.Background())
	return t
}

// Context ends when the term does. Its cause is errs.ErrNotJoined.
func (t *Term) Context() context.Context { return t.ctx }

// Health is how renewal is going.
type Health struct {
	Age     time.Duration // of the last good renewal
	Trouble error         // why the latest one failed
	// Grace is how long holders may still run, once the term has ended.
	Grace time.Duration
}

// Health reports without I/O.
func (t *Term) Health() Health {
	t.mu.Lock()
	defer t.mu.Unlock()
	now := t.env.Now()
	return Health{now - t.renewed, t.trouble, max(0, t.killAt-now)}
}

// Renewed takes a write of our record that began then, and reports whether it counts.
func (t *Term) Renewed(began time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() != nil {
		return false
	}
	t.renewed = began
	return true
}

// Check returns why the term has ended, if it has. It reads the clock itself, so it
// is right even if every other goroutine has been frozen.
func (t *Term) Check() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.ctx.Err() == nil && t.env.Now()-t.renewed >= t.Timeouts.Fail() {
		cause := fmt.Errorf("no renewal for %v", t.Timeouts.Fail())
		if t.trouble != nil {
			cause = fmt.Errorf("%v: %v", cause, t.trouble)
		}
		t.finish(cause, t.Timeouts.Grace())
	}
	return context.Cause(t.ctx)
}

// finish runs under t.mu. The first reason stands.
func (t *Term) finish(reason error, grace time.Duration) (first bool) {
	if first = t.ctx.Err() == nil; first {
		t.killAt = min(t.env.Now()+grace, t.renewed+t.Timeouts.Kill())
		t.end(fmt.Errorf("%w: %w", errs.ErrNotJoined, reason))
	}
	return first
}

// End ends the term, and reports whether it had not ended before.
func (t *Term) End(reason error, grace time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.finish(reason, grace)
}

// Lose ends a term whose leases others may have already, so that its holders get
// no more time, whatever has ended it before.
func (t *Term) Lose(reason error) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.finish(reason, 0)
	t.killAt = min(t.killAt, t.env.Now())
}

// Abandon stops renewing and writes nothing more, so that the leases expire.
func (t *Term) Abandon(reason error) {
	t.End(reason, t.Timeouts.Grace())
	t.AwaitRenewal()
}

// AwaitRenewal waits for one that was under way when the term ended.
func (t *Term) AwaitRenewal() {
	for _, done := range t.tasks {
		t.env.Wait(env.Forever, done)
	}
}
