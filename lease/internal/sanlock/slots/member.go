package slots

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"sync"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

const shortestJoin = 2 * time.Second

// Member is one generation of this host in a lockspace.
type Member struct {
	*delta.Term
	space       *Space
	owner       ondisk.Owner
	name        string
	origin      ondisk.Origin
	nonce       ondisk.Nonce
	unconfirmed bool
	slots       int           // how many are watched
	verifyLimit time.Duration // on a read and write of the slot, while joining
	joined      bool
	joinedAt    time.Duration
	record      ondisk.Leader // as last written, or attempted; the slot's one writer owns it
	calls       calls

	mu    sync.Mutex
	acked slotBytes // what the last write that counted stored
	// writtenAt is when the last write of the slot returned, or the end of time while one
	// is under way. comparedAt is when a read of our peers' last began.
	writtenAt, comparedAt time.Duration
	left                  chan struct{} // set by Leave, and closed when that returns
}

// nextGeneration is that of a host which claims the slot. Rivals must agree on
// it, so it comes from the slot's bytes and its witness alone.
func (h Host) nextGeneration() uint64 {
	slot := h.Slot
	next := slot.Owner.Generation + 1
	if slot.Unconfirmed {
		// It may have landed on a later generation, which must not come twice. The
		// witness tells which; without one, allow for as many joins as fit in 8T + W.
		next += uint64(TimeoutsOf(slot, delta.Timeouts{}).Dead() / shortestJoin)
	}
	return max(next, h.Displaced.Generation+1)
}

func (j *joiner) newMember(from Host) *Member {
	s, c := j.space, j.Config
	m := &Member{space: s, name: c.Name, origin: j.origin, nonce: NewNonce(s.env), Term: delta.NewTerm(s.env, c.Timeouts, s.area.Device), unconfirmed: !c.Private, slots: c.Limit, record: from.Slot.Leader}
	m.owner = ondisk.Owner{Host: from.ID, Generation: from.nextGeneration()}
	if p := c.Previous; p != nil && p.owner.Host == from.ID {
		// Resources in other files remember the generations that a restore has taken from the slot.
		m.owner.Generation = max(m.owner.Generation, p.owner.Generation+1)
	}
	m.calls.heard, m.calls.until = map[uint64]uint64{}, map[uint64]time.Duration{}
	m.verifyLimit = min(s.stored(from.Slot).IO, c.Timeouts.IO)
	m.record.Owner, m.record.Name, m.record.Timestamp = m.owner, c.Name, 0
	m.record.Writer, m.record.WriteTimestamp = ondisk.Owner{}, 0 // an old event would go out again with our calls
	return m
}

func (m *Member) slot() ondisk.Slot {
	t := m.Timeouts
	if m.unconfirmed {
		// A claim that loses can land late, on the winner, who is then judged by it.
		t = t.AtLeast(m.space.ClaimTimeouts())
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

func (m *Member) renew(survey bool) error {
	if survey {
		if err := m.Survey(); err != nil {
			return err
		}
	}
	if err := cmp.Or(m.CheckSlot(), m.Check()); err != nil {
		return err
	}
	return m.write(nextTimestamp(m.space.env, m.record), m.Timeouts.IO)
}

// Survey reads every slot, so that the table has watched a host before we need to know.
func (m *Member) Survey() error {
	hosts, err := m.space.Hosts(m.slots, m.Timeouts.IO)
	if err == nil {
		m.calls.hear(m.owner.Host, hosts)
	}
	return err
}

// CheckSlot reads our slot, and ends the membership unless that is as we left it.
func (m *Member) CheckSlot() error {
	m.mu.Lock()
	written := ondisk.DecodeSlot(m.acked[:])
	m.mu.Unlock()
	host, err := m.space.Host(m.owner.Host, m.Timeouts.IO)
	switch {
	case err != nil:
		return err
	case host.olderThan(written) && m.owns(host):
		m.Lose(errs.ErrWentBack)
	case m.owns(host):
		return nil
	case host.olderThan(written):
		m.Lose(fmt.Errorf("%w: %w", errs.ErrWentBack, displaced(host)))
	case !host.Slot.Held(), host.Slot.Owner.Generation > m.owner.Generation:
		m.Lose(displaced(host)) // peers may take our leases already
	default:
		m.End(displaced(host), min(m.Timeouts.IO/2, time.Second))
	}
	return m.Check()
}

func (m *Member) owns(host Host) bool {
	s := host.Slot
	return host.Problem == nil && s.Owner == m.owner && s.Held() && s.FenceTimeout != 0 && s.Nonce == m.nonce
}

func displaced(host Host) error {
	switch {
	case host.Problem != nil:
		return host.Problem
	case !host.Slot.Held():
		return fmt.Errorf("the slot of host %d was freed or formatted by someone else", host.ID)
	}
	return fmt.Errorf("the slot of host %d was overwritten by %q (generation %d)", host.ID, host.Slot.Name, host.Slot.Owner.Generation)
}

// nextTimestamp always differs from the last: a change is the only sign of life.
func nextTimestamp(e env.Env, last ondisk.Leader) uint64 {
	return max(env.Timestamp(e), last.Timestamp+1)
}

func (m *Member) write(timestamp uint64, timeout time.Duration) error {
	s := m.space
	m.record.Timestamp = timestamp
	sector := s.area.Geometry.NewSector()
	m.slot().Encode(sector)
	began := s.env.Now()
	if timestamp != 0 {
		m.calls.mark(sector, began)
	}
	m.mu.Lock()
	m.writtenAt = math.MaxInt64
	m.mu.Unlock()
	if err := s.area.Device.Write(sector, s.offset(m.owner.Host), timeout); err != nil {
		return err
	}
	s.wrote(m.owner.Host, sector)

	m.mu.Lock()
	defer m.mu.Unlock()
	m.writtenAt = s.env.Now()
	// A renewal that ends after 8T is too late: peers may not have seen it.
	if (!m.joined || m.Check() == nil) && m.Renewed(began) {
		m.acked = slotBytes(sector)
	}
	return nil
}

// Leave frees the slot, and with it every lease of this host. Nothing may be
// using them. After an error the slot expires instead.
func (m *Member) Leave() error {
	left := errors.New("it has left")
	m.mu.Lock()
	first := m.Check() == nil && m.End(left, m.Timeouts.Grace()) // so that only one call goes on to write
	if first {
		m.left = make(chan struct{})
		defer close(m.left)
	}
	m.mu.Unlock()
	if m.AwaitRenewal(); !first {
		return m.Check()
	}
	if !m.Settled() {
		return blockio.ErrPending
	}
	host, err := m.space.Host(m.owner.Host, m.Timeouts.IO)
	switch {
	case err != nil:
		return err
	case !m.owns(host):
		return displaced(host)
	case m.Health().Age >= m.Timeouts.Fail():
		return fmt.Errorf("%w: no renewal for %v", errs.ErrNotJoined, m.Timeouts.Fail())
	}
	return m.write(0, m.Timeouts.IO)
}

// Judge is Space.Judge for a host that may itself be the owner in question.
func (m *Member) Judge(owner ondisk.Owner) (delta.Liveness, error) {
	if owner == m.owner {
		// Asked about a hold that we did not take: a late write gave our
		// generation out twice. The twin lost its slot before we joined.
		return m.space.outlived(owner.Host, m.space.env.Now()-m.joinedAt), nil
	}
	liveness, host, err := m.space.Judge(owner, m.Timeouts.IO)
	if err == nil {
		err = host.Problem
	}
	return liveness, err
}
