package delta

import (
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// recovery notices storage that has gone back in time, by our slot being older
// than our last write there. The holds of the lost time are then on no disk, so
// nothing is granted until their hosts must have stopped them. Meanwhile each host
// publishes the highest lver that it has seen, and later grants start above all.
//
// It touches no disk and no clock.
type recovery struct {
	written   ondisk.Slot // zero once it has been found missing
	writtenAt time.Duration

	until  time.Duration // 0 unless we have noticed it ourselves
	others bool          // another host says that it has

	seen, floor uint64
}

// behind reports whether a slot is ours, in a state from before our last write.
func (r *recovery) behind(h Host, read interval) bool {
	return h.ID == r.written.Owner.Host && read.began >= r.writtenAt && h.olderThan(r.written)
}

func (h Host) olderThan(was ondisk.Slot) bool {
	is := h.Slot
	if h.Problem != nil || is.Garbled {
		return false
	}
	return is.Owner.Generation < was.Owner.Generation || is.Nonce == was.Nonce && is.Held() && (!was.Held() || is.Timestamp < was.Timestamp)
}

func (r *recovery) begin(until time.Duration) {
	r.written, r.until, r.floor = ondisk.Slot{}, max(r.until, until), max(r.floor, r.seen)
}

// survey takes a read of all the slots. Only that ends a recovery, since it
// brings every host's floor.
func (r *recovery) survey(hosts []Host, read interval) {
	if read.began > r.until {
		r.until = 0
	}
	r.others = false
	for i := range hosts {
		if h := &hosts[i]; h.Problem == nil && h.Slot.Floor <= ondisk.MaxRaise {
			r.floor = max(r.floor, h.Slot.Floor)
			r.others = r.others || h.Slot.Recovering && !h.Liveness.Gone() && h.Slot.Nonce != r.written.Nonce
		}
	}
	if r.others {
		r.floor = max(r.floor, r.seen)
	}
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
	const noticing = 4 * renewalPeriod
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
	if s.recovery.until != 0 || s.recovery.others {
		return 0, fmt.Errorf("%w; no lease is granted until every holder from before must have stopped", errs.ErrWentBack)
	}
	return s.recovery.floor, nil
}

func (s *Space) publish(slot *ondisk.Slot) {
	s.mu.Lock()
	defer s.mu.Unlock()
	slot.Recovering, slot.Floor = s.recovery.until != 0, s.recovery.floor
}
