// Package member is one generation of a slot in a native lockspace: winning it, renewing
// its heartbeat, and giving it up.
package member

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Member owns a slot.
type Member struct {
	Set  *store.Set
	Term *delta.Term
	Own  layout.Owner

	nonce  uint64
	writes atomic.Uint64 // of its blocks
	// release ends the reservation by which this machine knows that it may still write.
	release func()

	urgent, called env.Bell
	renewing       env.Line // also orders Retire
	opened         bool     // it has opened the slot, or has lost it

	mu       sync.Mutex
	beat     layout.Heartbeat // the last that was begun
	outgoing []request
	incoming map[layout.Area]layout.Request
}

// Owner returns the host ID and generation that people see.
func (m *Member) Owner() delta.Owner {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.beat.Host
}

// Name returns the host's.
func (m *Member) Name() string {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.beat.Name
}

// Stamp returns one above all that it has given before.
func (m *Member) Stamp() layout.Stamp {
	return layout.Stamp{Generation: m.Own.Generation, Count: m.writes.Add(1)}
}

// IsAhead reports whether a stamp in our slot is one that we have yet to give, and would hide ours.
func (m *Member) IsAhead(s layout.Stamp) bool {
	return s.Compare(layout.Stamp{Generation: m.Own.Generation, Count: m.writes.Load()}) > 0
}

// Survey has nothing to add to the last renewal's, and Signs nothing to count: a host that
// takes our leases says so in its heartbeat.
func (m *Member) Survey() error { return nil }
func (m *Member) Signs() uint64 { return 0 }

// Check ends the term if what has been read shows that others may have our leases.
func (m *Member) Check() error {
	beat, gone := m.Set.Standing(m.Own.Slot)
	if err := m.Set.Ruin(); err != nil {
		m.Term.Lose(err)
	} else if m.isTaken(beat) {
		m.Term.Lose(fmt.Errorf("host %q has its slot now", beat.Name))
	} else if m.Own.Generation <= gone && beat.State == layout.Joined {
		m.Term.Lose(errors.New("another host has taken it for dead, as after a pause of this machine"))
	}
	return m.Term.Check()
}

func (m *Member) isTaken(beat layout.Heartbeat) bool {
	return beat.Generation >= m.Own.Generation && beat.Nonce != m.nonce
}

// Recovering is an errs.ErrWentBack while holders from before a restore may still run.
func (m *Member) Recovering() error {
	if _, left := m.Set.Recovery(); left > 0 {
		return fmt.Errorf("%w; no lease is granted for another %.0fs", errs.ErrWentBack, left.Seconds())
	}
	return nil
}

// Renew does so now, and with that publishes whatever has changed.
func (m *Member) Renew() error { return m.renewing.Do(m.Set.Env, m.renew) }

func (m *Member) renew() error {
	began := m.Set.Env.Now()
	if err := m.Term.Check(); err != nil {
		return err
	}
	beat, at := m.next(), m.Set.HeartbeatAt(m.Own.Slot)
	_, err := store.Step(m.Set, at, func(d *store.Disk) (*store.Disk, error) {
		if err := cmp.Or(d.ReadHead(), m.Check()); err != nil {
			return d, err
		}
		return d, d.PutHeartbeat(m.Term, m.Own.Slot, beat)
	})
	if err = cmp.Or(m.Check(), err); err != nil {
		return err
	}
	m.Term.Renewed(began)
	m.hearRequests()
	if m.Set.Seek(); m.Set.Config().Version != beat.Settings || len(m.unlisted()) > 0 {
		m.urgent.Ring()
	}
	return nil
}

// next returns the heartbeat that follows the last.
func (m *Member) next() layout.Heartbeat {
	s, dead := m.Set, m.unlisted()
	m.mu.Lock()
	defer m.mu.Unlock()
	for _, o := range m.beat.Dead {
		if p := s.Peer(o.Slot); p.Generation <= o.Generation && p.Liveness != delta.Free && !slices.Contains(dead, o) {
			dead = append(dead, o)
		}
	}
	b := &m.beat
	b.Count, b.Clock, b.Settings, b.Origin.Shares = b.Count+1, s.Env.Now(), s.Config().Version, MachineOf(s).shares()
	b.Dead, b.Requests = dead[:min(len(dead), layout.MaxDead)], m.standingRequests()
	b.Recovery, _ = s.Recovery()
	return *b
}

// unlisted returns the dead that have yet to be told so.
func (m *Member) unlisted() (dead []layout.Owner) {
	for _, p := range m.Set.Peers() {
		if p.Liveness == delta.Dead && (!p.Gone || p.Risen) && p.Slot != m.Own.Slot {
			dead = append(dead, p.Owner())
		}
	}
	return dead
}

// Publish has the next renewal come at once.
func (m *Member) Publish() { m.urgent.Ring() }
