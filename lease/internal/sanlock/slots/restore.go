package slots

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// recovery notices storage that has gone back in time, by a slot being older than
// we have known it. The holds of the lost time are then on no disk, so
// nothing is granted until their hosts must have stopped them. Meanwhile each host
// publishes the highest lver that it has seen, and later grants start above all.
//
// It touches no disk and no clock.
type recovery struct {
	written   ondisk.Slot // zero once it has been found missing
	writtenAt time.Duration

	until time.Duration // 0 unless we have noticed it ourselves
	other uint64        // a host that says that it has, or 0
	// unaware are the hosts that were joined then and may never notice, such as sanlock.
	// It is nil until the slots have been read.
	unaware []ondisk.Owner
	// found is our slot as restored, if we saw that before anyone could have joined there.
	found slotBytes

	seen, floor uint64
}

// notice reports whether a slot is ours, in a state from before our last write.
func (r *recovery) notice(h Host, read delta.Interval) bool {
	behind := h.ID == r.written.Owner.Host && read.Began >= r.writtenAt && h.olderThan(r.written)
	if !behind {
		return false
	}
	if r.written = (ondisk.Slot{}); read.Ended-r.writtenAt < shortestJoin {
		r.found = h.raw
	}
	return true
}

// restored reports whether a slot is one that we may take back at once, so that
// newcomers hear of the recovery.
func (s *Space) restored(h Host) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.recovery.until != 0 && h.raw == s.recovery.found
}

func (h Host) olderThan(was ondisk.Slot) bool {
	is := h.Slot
	if h.Problem != nil || is.Garbled {
		return false
	}
	// An older claim is more likely a late one.
	return is.Owner.Generation < was.Owner.Generation && !is.Unconfirmed || is.Nonce == was.Nonce && is.Held() && (!was.Held() || is.Timestamp < was.Timestamp)
}

func (r *recovery) begin(until time.Duration) {
	r.until, r.floor, r.unaware = max(r.until, until), max(r.floor, r.seen), nil
}

// survey takes a read of all the slots. Only that ends a recovery, since it
// brings every host's floor.
func (r *recovery) survey(hosts []Host, read delta.Interval) {
	if r.until != 0 {
		if r.findUnaware(hosts); read.Began > r.until && len(r.unaware) == 0 {
			r.until = 0
		}
	}
	r.other = 0
	for i := range hosts {
		if h := &hosts[i]; h.Problem == nil && h.Slot.Floor <= ondisk.MaxRaise {
			r.floor = max(r.floor, h.Slot.Floor)
			if h.Slot.Recovering && !h.Liveness.Gone() && h.Slot.Nonce != r.written.Nonce {
				r.other = h.ID
			}
		}
	}
	if r.other != 0 {
		r.floor = max(r.floor, r.seen)
	}
}

func (r *recovery) findUnaware(hosts []Host) {
	still := []ondisk.Owner{}
	for i := range hosts {
		if h := &hosts[i]; h.Problem == nil && h.isOlderKind() && (r.unaware == nil || slices.Contains(r.unaware, h.Slot.Owner)) {
			still = append(still, h.Slot.Owner)
		}
	}
	r.unaware = still
}

// isOlderKind reports whether a slot may be in use by a host that knows nothing of restores.
func (h *Host) isOlderKind() bool { return h.Slot.Machine == 0 && !h.Liveness.Gone() }

// Mixed reports whether such a host may be joined.
func (s *Space) Mixed() bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, h := range s.table.slots {
		if h.isOlderKind() {
			return true
		}
	}
	return false
}

// CheckNotRestored precedes a grant. A restore shows in our own slot, unless a
// renewal has landed on top of it. Then it shows in the other hosts'.
func (m *Member) CheckNotRestored() error {
	if err := m.CheckSlot(); err != nil {
		return err
	}
	m.mu.Lock()
	began, compared := m.space.env.Now(), m.comparedAt > m.writtenAt
	m.mu.Unlock()
	first, last := m.space.peers(m.owner.Host)
	if compared || last == 0 {
		return nil
	}
	if _, _, err := m.space.read(first, int(last-first+1), m.Timeouts.IO); err != nil {
		return err
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	m.comparedAt = max(m.comparedAt, began)
	return nil
}

// peers returns the range of the other slots in which a restore would show.
func (s *Space) peers(me uint64) (first, last uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	first = math.MaxUint64
	for id, h := range s.table.slots {
		if id != me && h.Slot.Machine != 0 && !h.Liveness.Gone() {
			first, last = min(first, id), max(last, id)
		}
	}
	return first, last
}

// SawLver notes an lver of any resource, which grants must exceed after a restore.
func (s *Space) SawLver(lver uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if lver <= ondisk.MaxRaise {
		s.recovery.seen = max(s.recovery.seen, lver)
	}
}

// WentBack begins a recovery, for a sign of a restore outside the slots.
func (s *Space) WentBack() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.beginRecovery()
}

func (s *Space) beginRecovery() {
	// A host may have to outwait its own restored slot before it can publish its floor.
	const noticing = 4 * delta.RenewalPeriod
	longest := s.table.longest()
	s.recovery.begin(s.env.Now() + noticing + longest.Dead() + longest.IO)
}

// LongestExpiry is how long any host that has been seen may take to stop its holders.
func (s *Space) LongestExpiry() time.Duration {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.table.longest().Dead()
}

// Floor returns an lver that every grant must exceed, or errs.ErrWentBack while
// there may be none. It does no I/O.
func (s *Space) Floor() (uint64, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	const meanwhile = "no lease is granted until every holder from before must have stopped"
	if unaware := s.recovery.unaware; len(unaware) > 0 && s.env.Now() > s.recovery.until {
		return 0, fmt.Errorf("%w; no lease is granted until host %d, which is sanlock or an older leasefs and may not have noticed, has left or joined again", errs.ErrWentBack, unaware[0].Host)
	} else if s.recovery.until != 0 {
		return 0, fmt.Errorf("%w; %s", errs.ErrWentBack, meanwhile)
	} else if s.recovery.other != 0 {
		return 0, fmt.Errorf("%w, says host %d; %s", errs.ErrWentBack, s.recovery.other, meanwhile)
	}
	return s.recovery.floor, nil
}

func (s *Space) publish(slot *ondisk.Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.Recovering, slot.Floor = s.recovery.until != 0, s.recovery.floor
}
