package member

import (
	"cmp"
	"errors"
	"slices"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Leave ends a term that has not failed, and frees its leases. The slot may take longer; see Retired.
func (m *Member) Leave() error {
	if err := m.Term.Check(); err != nil || !m.Term.End(errors.New("it has left"), 0) {
		return m.Term.Check()
	}
	if err := m.Retire(m.Set); !errors.Is(err, errKept) {
		return err
	}
	return nil
}

var errKept = errors.New("its slot stays shut while a write may still land")

// Retire frees the leases and the slot of a term that has ended, whose holders must have
// gone. After an error it may be called again. The set is the latest.
func (m *Member) Retire(s *store.Set) error {
	m.Term.AwaitRenewal()
	return m.renewing.Do(s.Env, func() error {
		if m.opened {
			return nil
		}
		settled := m.Term.Settled() && !isWriting(s, s.HeartbeatAt(m.Own.Slot))
		if err := s.ReadSettings(); err != nil {
			return err
		}
		if beat, _ := s.Standing(m.Own.Slot); beat.Nonce != m.nonce || m.Own.Generation < s.Config().Freed[m.Own.Slot].Floor {
			if !settled {
				return errKept
			}
			m.finish() // it was forgotten, or the storage restored
			return nil
		}
		if !settled {
			return cmp.Or(m.sayLast(s, layout.Ended), errKept)
		}
		if err := m.sayLast(s, layout.Left); err != nil {
			return err
		} else if isWriting(s, s.HeartbeatAt(m.Own.Slot)) {
			return errKept
		}
		defer m.finish()
		return Open(s, ungated{}, layout.Owner{Slot: m.Own.Slot, Generation: m.Own.Generation + 1})
	})
}

// Retired reports whether nothing is left for Retire to do.
func (m *Member) Retired() (retired bool) {
	_ = m.renewing.Do(m.Set.Env, func() error {
		retired = m.opened
		return nil
	})
	return retired
}

func (m *Member) finish() {
	m.opened = true
	m.release()
}

func isWriting(s *store.Set, offset int64) bool {
	for _, d := range s.Config().Members {
		if d.Pending(offset, s.Sectors(1)) {
			return true
		}
	}
	return false
}

// sayLast returns when each of its writes has, or has timed out.
func (m *Member) sayLast(s *store.Set, state layout.State) error {
	m.mu.Lock()
	m.beat.Count++
	m.beat.State, m.beat.Requests, m.beat.Recovery = max(m.beat.State, state), nil, 0
	beat := m.beat
	m.mu.Unlock()
	return s.Each(func(d *store.Disk) error {
		if err := d.ReadHead(); err != nil {
			return err
		}
		return d.PutHeartbeat(ungated{}, m.Own.Slot, beat)
	})
}

// ungated is for the writes that follow a term.
type ungated struct{}

func (ungated) Gate(dev blockio.Device) blockio.Device { return dev }

// Open lets a generation of a slot be won. It must never be repeated for that generation:
// a door that opened again would let a second host in.
func Open(s *store.Set, gate store.Gate, o layout.Owner) error {
	return s.Each(func(d *store.Disk) error {
		if err := d.Put(gate, &layout.Door{Generation: o.Generation, Open: true}, s.DoorAt(o.Slot)); err != nil {
			return err
		}
		return d.Put(gate, &layout.Knock{Generation: o.Generation}, s.KnockAt(o.Slot))
	})
}

// Shut closes a slot's door in a way that any later joiner undoes, and returns what
// tells that none has. Such a one could have been let in by an opening that landed late.
func Shut(s *store.Set, o layout.Owner) (stillShut func() error, err error) {
	door, at := layout.Door{Generation: o.Generation, Nonce: s.Env.Random() | 1}, s.DoorAt(o.Slot)
	shut, err := store.Run(s, s.Config(), at, func(d *store.Disk) (*store.Disk, error) { return d, d.Put(ungated{}, &door, at) })
	return func() error {
		_, err := store.Step(s, store.Unordered, func(d *store.Disk) (*store.Disk, error) {
			var now layout.Door
			if err := d.Get(&now, at); err != nil || now == door && slices.Contains(shut, d) {
				return d, err
			}
			return d, errors.New("its door has changed meanwhile; run forget again")
		})
		return err
	}, err
}

// Occupant is whoever keeps a slot from being won.
type Occupant struct {
	layout.Owner
	HostID   int
	Name     string
	Liveness delta.Liveness
	Peer     store.Peer
}

// Occupants also lists those who knocked and have no heartbeat, whose liveness is unknown.
func Occupants(s *store.Set, doors store.Doors) (occupants []Occupant) {
	open := map[int]bool{}
	for _, o := range OpenSlots(s, doors) {
		open[o.Slot] = true
	}
	for slot := range s.Slots() {
		if open[slot] {
			continue
		}
		p, knock := s.Peer(slot), doors.LastKnock(slot)
		o := Occupant{p.Owner(), int(p.Host.Host), p.Name, p.Liveness, p}
		if knock.Generation > p.Generation && knock.Nonce != 0 {
			o.HostID, o.Name, o.Liveness = knock.HostID, knock.Name, delta.Unknown
		}
		o.Generation = max(o.Generation, knock.Generation)
		occupants = append(occupants, o)
	}
	return occupants
}
