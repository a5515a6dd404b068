package slots

import (
	"cmp"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A claim that loses, or a leaving that is sent twice, can land on the slot of a
// host that has joined since. If that host is cut off, the slot then shows the
// wrong timeouts and the wrong machine. So a host that has joined says so in a
// second sector, the witness, which is read before such a slot counts as gone.

// WithWitnesses says for how many hosts leasefs made the lockspace, or 0 if it did not.
func (s *Space) WithWitnesses(hosts int) *Space {
	const indexLease = 2 // the area
	if end, ok := ondisk.WitnessEnd(s.area.Geometry, hosts); ok {
		s.witnessed, s.witnessEnd = uint64(hosts), s.area.Offset+indexLease*s.area.Geometry.Align+s.area.Geometry.Sectors(end)
	}
	return s
}

// HasWitnesses reports whether a late claim leaves the winner's timeouts on record.
func (s *Space) HasWitnesses() bool { return s.witnessed != 0 }

func (s *Space) witnessAt(id uint64) int64 { return s.witnessEnd - s.area.Geometry.Sectors(int(id)) }

func (s *Space) readWitness(id uint64, timeout time.Duration) (ondisk.Witness, error) {
	if id > s.witnessed {
		return ondisk.Witness{}, nil
	}
	sector := s.area.Geometry.NewSector()
	err := s.area.Device.Read(sector, s.witnessAt(id), timeout)
	return ondisk.DecodeWitness(sector), err
}

// checkNotLate fails if our claim has landed on a member. Our clock does not show
// that if this machine was paused before the write.
func (m *Member) checkNotLate() error {
	w, err := m.space.readWitness(m.owner.Host, m.Timeouts.IO)
	if err == nil && w.Generation >= m.owner.Generation {
		err = fmt.Errorf("%w: another host has joined with host ID %d meanwhile", errs.ErrNoHostID, m.owner.Host)
	}
	return err
}

// testify writes our witness. If our slot stands after that, whoever finds it
// overwritten finds the witness too.
func (m *Member) testify() error {
	s, slot := m.space, m.slot()
	if m.owner.Host > s.witnessed {
		return nil
	}
	sector := s.area.Geometry.NewSector()
	ondisk.Witness{Generation: m.owner.Generation, Nonce: m.nonce, Origin: slot.Origin, IOTimeout: slot.IOTimeout, FenceTimeout: slot.FenceTimeout}.Encode(sector)
	if err := m.Gate(s.area.Device).Write(sector, s.witnessAt(m.owner.Host), m.Timeouts.IO); err != nil {
		return err
	}
	host, err := s.Host(m.owner.Host, m.Timeouts.IO)
	if err == nil && !m.owns(host) {
		err = cmp.Or[error](host.Problem, &InUseError{host})
	}
	return err
}

// consultWitness follows a read of one slot.
func (s *Space) consultWitness(h Host, timeout time.Duration) (Host, error) {
	joined := h.Slot.Held() && !h.Slot.Unconfirmed
	if h.ID > s.witnessed || h.Problem != nil || joined || h.Slot.Owner.Generation == 0 || !h.Liveness.Gone() && !h.displaces() {
		return h, nil
	}
	w, err := s.readWitness(h.ID, timeout)
	if err != nil {
		return Host{}, err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.witness(h.ID, w, s.env.Now()), nil
}

// witness takes one that was read after the slot.
func (t *table) witness(id uint64, w ondisk.Witness, now time.Duration) Host {
	h := t.slots[id]
	generation := h.Slot.Owner.Generation
	if w.Nonce == h.Slot.Nonce || w.Generation < generation || w.Generation == generation && !h.Slot.Unconfirmed {
		w = ondisk.Witness{}
	}
	if w != h.Displaced {
		// The same bytes can land twice, with a whole membership in between.
		h.Displaced = w
		h.Timeouts = h.Timeouts.AtLeast(delta.Timeouts{IO: time.Duration(w.IOTimeout) * time.Second, Fence: time.Duration(w.FenceTimeout) * time.Second})
		h.watch.Remember(h.Timeouts)
		h.watch.Change(h.record(), delta.Never, now)
		h.Verdict = h.watch.Judge(h.watch.ReadAt)
	}
	return h.Host
}

func (h Host) displaces() bool { return h.Displaced.Generation != 0 }

// lastUser returns the origin and the process that may have writes for the ID.
func (h Host) lastUser() (ondisk.Origin, ondisk.Nonce) {
	if h.displaces() {
		return h.Displaced.Origin, h.Displaced.Nonce
	}
	return h.Slot.Origin, h.Slot.Nonce
}
