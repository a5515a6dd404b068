package delta

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

const shortestJoin = 2 * time.Second

// Member is one generation of this host in a lockspace. Once it has ended, it
// stays ended, whatever the storage does next.
type Member struct {
	space       *Space
	owner       ondisk.Owner
	name        string
	origin      ondisk.Origin
	nonce       ondisk.Nonce
	timeouts    Timeouts
	unconfirmed bool
	slots       int           // how many are watched
	verifyLimit time.Duration // on a read and write of the slot, while joining
	joined      bool
	joinedAt    time.Duration
	record      ondisk.Leader // as last written, or attempted; the slot's one writer owns it

	ctx   context.Context
	end   context.CancelCauseFunc
	tasks []<-chan struct{}
	calls calls
	times renewalTimes

	mu      sync.Mutex
	renewed time.Duration // taken before the last write that succeeded
	acked   slotBytes     // what that write stored
	// writtenAt is when the last write of the slot returned, or the end of time while one
	// is under way. comparedAt is when a read of our peers' last began.
	writtenAt, comparedAt time.Duration

	trouble error         // why the latest renewal failed
	killAt  time.Duration // set when the membership ends
	left    chan struct{} // set by Leave, and closed when that returns
	// troubled are the devices on which a write has failed, and so may yet land.
	troubled []blockio.Device
	writing  []chan struct{} // one for each write through a Gate that has not returned
}

// NextGeneration is that of a host which claims the slot. Rivals must agree on
// it, so it comes from the slot's bytes alone.
func NextGeneration(slot ondisk.Slot) uint64 {
	next := slot.Owner.Generation + 1
	if slot.Unconfirmed {
		// It may have landed on a later generation, which must not come twice. The
		// witness tells which; without one, allow for as many joins as fit in 8T + W.
		next += uint64(TimeoutsOf(slot, Timeouts{}).Dead() / shortestJoin)
	}
	return next
}

func (j *joiner) newMember(from Host) *Member {
	s, c := j.space, j.Config
	m := &Member{space: s, name: c.Name, origin: j.origin, nonce: NewNonce(s.env), timeouts: c.Timeouts, unconfirmed: !c.Private, slots: c.Limit, record: from.Slot.Leader}
	m.owner = ondisk.Owner{Host: from.ID, Generation: max(NextGeneration(from.Slot), from.Displaced.Generation+1)}
	if p := c.Previous; p != nil && p.owner.Host == from.ID {
		// Resources in other files remember the generations that a restore has taken from the slot.
		m.owner.Generation = max(m.owner.Generation, p.owner.Generation+1)
	}
	m.record.Owner, m.record.Name, m.record.Timestamp = m.owner, c.Name, 0
	m.record.Writer, m.record.WriteTimestamp = ondisk.Owner{}, 0 // an old event would go out again with our calls
	m.ctx, m.end = context.WithCancelCause(context.Background())
	return m
}

func (m *Member) slot() ondisk.Slot {
	t := m.timeouts
	if m.unconfirmed {
		// A claim that loses can land late, on the winner, who is then judged by it.
		t = t.atLeast(m.space.ClaimTimeouts())
	}
	s := ondisk.Slot{Leader: m.record, FenceTimeout: uint16(t.Fence / time.Second), Nonce: m.nonce, Unconfirmed: m.unconfirmed, Origin: m.origin}
	s.IOTimeout = uint16(t.IO / time.Second)
	m.space.publish(&s)
	return s
}

// wroteLast reports whether a slot has the last write known to have landed in
// time, or an earlier one that a restore has brought back.
func (m *Member) wroteLast(h Host) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return h.raw == m.acked || m.owns(h) && h.olderThan(ondisk.DecodeSlot(m.acked[:]))
}

// Owner returns the host ID and generation.
func (m *Member) Owner() ondisk.Owner { return m.owner }

// Context ends when the membership does. Its cause is errs.ErrNotJoined.
func (m *Member) Context() context.Context { return m.ctx }

// Health is how renewal is going.
type Health struct {
	Age     time.Duration // of the last good renewal
	Trouble error         // why the latest one failed
	// Grace is how long holders may still run, once the membership has ended.
	Grace time.Duration
}

// Health reports without I/O.
func (m *Member) Health() Health {
	m.mu.Lock()
	defer m.mu.Unlock()
	now := m.space.env.Now()
	return Health{now - m.renewed, m.trouble, max(0, m.killAt-now)}
}

// Check returns why the membership has ended, if it has. It reads the clock
// itself, so it is right even if every other goroutine has been frozen.
func (m *Member) Check() error {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.expire()
	return context.Cause(m.ctx)
}

func (m *Member) expire() {
	if m.ctx.Err() != nil || m.space.env.Now()-m.renewed < m.timeouts.Fail() {
		return
	}
	cause := fmt.Errorf("no renewal for %v", m.timeouts.Fail())
	if m.trouble != nil {
		cause = fmt.Errorf("%v: %v", cause, m.trouble)
	}
	m.finish(cause, m.timeouts.Fence/2)
}

// finish ends the membership, under m.mu. The first reason stands.
func (m *Member) finish(reason error, grace time.Duration) {
	if m.ctx.Err() == nil {
		m.killAt = min(m.space.env.Now()+grace, m.renewed+m.timeouts.Kill())
		m.end(fmt.Errorf("%w: %w", errs.ErrNotJoined, reason))
	}
}

func (m *Member) stop(reason error, grace time.Duration) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.finish(reason, grace)
}

// Abandon stops renewing and writes nothing more, so that the leases expire.
func (m *Member) Abandon(reason error) {
	m.stop(reason, m.timeouts.Fence/2)
	m.awaitTasks()
}

// Lose ends a membership whose leases others may have already, so that its
// holders get no more time, whatever has ended it before.
func (m *Member) Lose(reason error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.finish(reason, 0)
	m.killAt = min(m.killAt, m.space.env.Now())
}

func (m *Member) awaitTasks() {
	for _, done := range m.tasks {
		m.space.env.Wait(env.Forever, done)
	}
}

// Leave frees the slot, and with it every lease of this host. Nothing may be
// using them. After an error the slot expires instead.
func (m *Member) Leave() error {
	left := errors.New("it has left")
	m.mu.Lock()
	m.expire()
	err := context.Cause(m.ctx) // so that only one call goes on to write
	if err == nil {
		m.left = make(chan struct{})
		defer close(m.left)
	}
	m.finish(left, m.timeouts.Fence/2)
	m.mu.Unlock()
	m.Abandon(left)
	if err != nil {
		return err
	}
	if !m.Settled() {
		return blockio.ErrPending
	}
	host, err := m.space.Host(m.owner.Host, m.timeouts.IO)
	switch {
	case err != nil:
		return err
	case !m.owns(host):
		return displaced(host)
	case m.Health().Age >= m.timeouts.Fail():
		return fmt.Errorf("%w: no renewal for %v", errs.ErrNotJoined, m.timeouts.Fail())
	}
	return m.write(0, m.timeouts.IO)
}

// Judge is Space.Judge for a host that may itself be the owner in question.
func (m *Member) Judge(owner ondisk.Owner) (Liveness, error) {
	if owner == m.owner {
		// Asked about a hold that we did not take: a late write gave our
		// generation out twice. The twin lost its slot before we joined.
		return m.space.outlived(owner.Host, m.space.env.Now()-m.joinedAt), nil
	}
	liveness, host, err := m.space.Judge(owner, m.timeouts.IO)
	if err == nil {
		err = host.Problem
	}
	return liveness, err
}
