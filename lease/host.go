package lease

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

// Host is one generation of membership in a lockspace.
type Host struct {
	ls       *Lockspace
	member   *slots.Member
	options  JoinOptions
	timeouts delta.Timeouts
	queues   *queues
	tasks    []<-chan struct{} // each is closed when it has returned
	readyAt  time.Duration     // no lease is granted before

	mu       sync.Mutex
	warnings []error

	ctx  context.Context
	stop context.CancelCauseFunc
}

func newHost(ls *Lockspace, m *slots.Member, o JoinOptions, t delta.Timeouts) *Host {
	h := &Host{ls: ls, member: m, options: o, timeouts: t}
	h.ctx, h.stop = context.WithCancelCause(m.Context())
	h.queues = newQueues(ls.env, h.ctx, m.Owner())
	h.tasks = []<-chan struct{}{ls.env.Go(h.answerCalls), ls.env.Go(h.keepVerifying), ls.env.Go(h.keepTidying)}
	return h
}

// Context ends when the host fails or leaves. Its cause is an [ErrNotJoined].
func (h *Host) Context() context.Context { return h.ctx }

// HostHealth is a host's own view of its membership.
type HostHealth struct {
	ID           int
	Generation   uint64
	FenceTimeout time.Duration
	// SinceRenewal is the age of the last good renewal. At 8T the host fails.
	SinceRenewal time.Duration
	// FailsIn is the time left until then, or negative.
	FailsIn time.Duration
	// Failing says that 6T have passed, and Trouble why the last renewal failed.
	Failing bool
	Trouble error
	// Recovering is an ErrWentBack while no lease is granted after a restore.
	Recovering error
	// Err is why the membership has ended, or nil.
	Err error
	// Grace is how long work under its leases may go on, once Err is set.
	Grace time.Duration
}

// Health reports without I/O. It reads the clock, so unlike the context it is
// up to date right after the process has been frozen.
func (h *Host) Health() HostHealth {
	err := h.check()
	health, owner := h.member.Health(), h.member.Owner()
	_, recovering := h.ls.space.Floor()
	return HostHealth{
		ID: int(owner.Host), Generation: owner.Generation, FenceTimeout: h.timeouts.Fence,
		SinceRenewal: health.Age, FailsIn: h.timeouts.Fail() - health.Age, Failing: health.Age >= h.timeouts.Warn(), Trouble: health.Trouble,
		Recovering: recovering, Err: err, Grace: health.Grace,
	}
}

// Renewal is one try at renewing a membership.
type Renewal struct {
	Took   time.Duration
	Failed bool
}

// Renewals returns the latest tries, oldest first, and how many there have been in all.
func (h *Host) Renewals() (recent []Renewal, count uint64) {
	tries, count := h.member.Renewals()
	for _, r := range tries {
		recent = append(recent, Renewal(r))
	}
	return recent, count
}

// maxWarnings bounds those that nobody takes.
const maxWarnings = 100

// TakeWarnings returns, once each, the faults of the storage that the host has
// made up for without failing a call.
func (h *Host) TakeWarnings() (warnings []error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	warnings, h.warnings = h.warnings, nil
	return warnings
}

func (h *Host) warn(err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if len(h.warnings) < maxWarnings {
		h.warnings = append(h.warnings, err)
	}
}

func (h *Host) check() error {
	if err := h.member.Check(); err != nil {
		return err
	}
	return context.Cause(h.ctx)
}

// Leave ends every wait and frees the host ID. While a lease is held it does
// nothing, and returns a [*HeldError]. After any other error the host is out
// all the same, and its leases are free once 8T + W have passed.
func (h *Host) Leave() error {
	if err := h.queues.unlessHeld(func() { h.stop(fmt.Errorf("%w: it has left", ErrNotJoined)) }); err != nil {
		return err
	}
	if err := h.queues.awaitEmpty(context.Background()); err != nil {
		return err
	}
	for _, done := range h.tasks {
		h.ls.env.Wait(env.Forever, done)
	}
	return h.member.Leave()
}

// Abandon makes the host fail: it stops renewing and writes nothing more, so
// that its leases expire. Use it when work under a lease may not have stopped.
func (h *Host) Abandon(reason error) { h.member.Abandon(reason) }

// Fail is Abandon for leases that others may have already: [HostHealth.Grace] is
// 0 from now on. It returns at once.
func (h *Host) Fail(reason error) { h.member.Lose(reason) }
