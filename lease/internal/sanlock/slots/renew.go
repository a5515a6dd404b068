package slots

import (
	"cmp"
	"fmt"
	"math"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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
	sector := s.geometry.NewSector()
	m.slot().Encode(sector)
	began := s.env.Now()
	if timestamp != 0 {
		m.calls.mark(sector, began)
	}
	m.mu.Lock()
	m.writtenAt = math.MaxInt64
	m.mu.Unlock()
	if err := s.dev.Write(sector, s.offset(m.owner.Host), timeout); err != nil {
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
