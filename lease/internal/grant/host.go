// Package grant gives leases to this host's callers, in any format: it lines them up,
// has the first try a [Claim] until that wins, keeps an eye on what is held, and sees
// each release through.
package grant

import (
	"context"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// Host has the callers and grants of one membership.
type Host struct {
	Term *delta.Term

	env    env.Env
	member Member
	queues *waitQueues
	tasks  []<-chan struct{} // each is closed when it has returned

	ctx  context.Context
	stop context.CancelCauseFunc
}

// NewHost starts a host's work in the background, which ends with the term.
func NewHost(e env.Env, term *delta.Term, m Member) *Host {
	h := &Host{Term: term, env: e, member: m}
	h.ctx, h.stop = context.WithCancelCause(term.Context())
	h.queues = newWaitQueues(e, h.ctx, m.Owner())
	h.Go(h.answerCalls)
	h.Go(h.keepVerifying)
	return h
}

// Go adds a task that Stop waits for. It is for the host's maker.
func (h *Host) Go(task func()) { h.tasks = append(h.tasks, h.env.Go(task)) }

// Owner returns the host ID and generation.
func (h *Host) Owner() delta.Owner { return h.member.Owner() }

// Context ends when the host fails or stops.
func (h *Host) Context() context.Context { return h.ctx }

// Check returns why it has, by the clock.
func (h *Host) Check() error {
	if err := h.Term.Check(); err != nil {
		return err
	}
	return context.Cause(h.ctx)
}

// SleepUntil returns early if the context or the host ends.
func (h *Host) SleepUntil(ctx context.Context, at time.Duration) error {
	for now := h.env.Now(); now < at; now = h.env.Now() {
		if h.env.Wait(at-now, ctx.Done(), h.ctx.Done()); env.Closed(ctx.Done()) {
			return context.Cause(ctx)
		} else if err := h.Check(); err != nil {
			return err
		}
	}
	return nil
}

// Stop ends every wait and task, unless a lease is held.
func (h *Host) Stop() error {
	if err := h.queues.unlessHeld(func() { h.stop(fmt.Errorf("%w: it has left", errs.ErrNotJoined)) }); err != nil {
		return err
	}
	err := h.AwaitIdle(context.Background())
	for _, done := range h.tasks {
		h.env.Wait(env.Forever, done)
	}
	return err
}

// AwaitIdle waits for every caller and grant to go. The host must have ended.
func (h *Host) AwaitIdle(ctx context.Context) error {
	h.queues.mu.Lock()
	empty := h.queues.empty
	h.queues.mu.Unlock()
	h.env.Wait(env.Forever, empty, ctx.Done())
	return context.Cause(ctx)
}

// Idle reports whether it has no caller or grant, and remembers no waiter.
func (h *Host) Idle() bool {
	h.queues.mu.Lock()
	defer h.queues.mu.Unlock()
	return len(h.queues.byPlace)+len(h.queues.trackers) == 0
}

// HoldsExclusively reports whether the host has the resource at a place to itself.
func (h *Host) HoldsExclusively(place quorum.Disk) bool {
	h.queues.mu.Lock()
	defer h.queues.mu.Unlock()
	q := h.queues.byPlace[queueKey{Disk: place}]
	return q != nil && q.grant != nil && q.grant.stage == exclusive
}
