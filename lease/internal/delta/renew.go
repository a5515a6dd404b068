package delta

import (
	"cmp"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

// expiryTick bounds the sleep before 8T: timers stand still while the machine
// is suspended, and the lease does not.
const expiryTick = 200 * time.Millisecond

// slotCheck bounds the time between two looks at our slot, whatever our T. A
// rival's late claim there has us judged by its timeouts, which may be the least.
const slotCheck = 2 * time.Second

// start runs renewal and expiry apart, so that a hung renewal cannot put off
// the news that it has failed.
func (m *Member) start() {
	m.tasks = []<-chan struct{}{m.space.env.Go(m.keepRenewing), m.space.env.Go(m.awaitExpiry)}
}

func (m *Member) awaitExpiry() {
	for m.Check() == nil {
		m.space.env.Wait(max(0, min(expiryTick, m.timeouts.Fail()-m.Health().Age)), m.ctx.Done())
	}
}

func (m *Member) keepRenewing() {
	retry := min(m.timeouts.IO/4, 500*time.Millisecond)
	due := func() time.Duration { return m.timeouts.Renew() - m.Health().Age }
	for {
		m.space.env.Wait(min(max(due(), retry), slotCheck, m.timeouts.IO), m.ctx.Done(), m.calls.urgent.C())
		if m.ctx.Err() != nil {
			return
		}
		if !m.calls.urgent.Take() && due() > 0 {
			_ = m.checkSlot() // if reads fail, so will the renewal
			continue
		}
		began := m.space.env.Now()
		err := m.renew()
		m.times.add(Renewal{m.space.env.Now() - began, err != nil})
		m.mu.Lock()
		m.trouble = err
		m.mu.Unlock()
	}
}

func (m *Member) renew() error {
	// Every slot, so that the table has watched a host before we need to know.
	hosts, err := m.space.Hosts(m.slots, m.timeouts.IO)
	if err == nil && !m.owns(hosts[m.owner.Host-1]) {
		err = m.checkSlot()
	}
	if err = cmp.Or(err, m.Check()); err != nil {
		return err
	}
	m.calls.hear(m.owner.Host, hosts)
	return m.write(m.nextTimestamp(), m.timeouts.IO)
}

// checkSlot ends the membership if the slot is no longer ours.
func (m *Member) checkSlot() error {
	host, err := m.space.Host(m.owner.Host, m.timeouts.IO)
	if err != nil || m.owns(host) {
		return err
	}
	// A slot that is free, or a successor's, lets peers take our leases already.
	grace := min(m.timeouts.IO/2, time.Second)
	if !host.Slot.Held() || host.Slot.Owner.Generation > m.owner.Generation {
		grace = 0
	}
	err = displaced(host)
	m.stop(err, grace)
	return err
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
func (m *Member) nextTimestamp() uint64 {
	return max(env.Timestamp(m.space.env), m.record.Timestamp+1)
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
	if err := s.dev.Write(sector, s.offset(m.owner.Host), timeout); err != nil {
		return err
	}
	s.wrote(m.owner.Host, sector)

	m.mu.Lock()
	defer m.mu.Unlock()
	if m.joined {
		m.expire() // a renewal that ends after 8T is too late: peers may not have seen it
	}
	if m.ctx.Err() == nil {
		m.renewed, m.acked = began, slotBytes(sector)
	}
	return nil
}
