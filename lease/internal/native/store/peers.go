package store

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// peer is all that has been heard of one slot, from any disk.
type peer struct {
	beat  layout.Heartbeat // the latest
	flaw  error            // of the last copy that had one
	watch delta.Watch
	// listed is the highest generation that some heartbeat says is dead.
	listed uint64
	// risen says that it has renewed since, as after a pause, and so must be told again.
	risen bool
	// recovers is until when it says that nothing may be granted.
	recovers time.Duration
}

// hear takes a copy of a heartbeat, under s.mu. Only a later one than all before is a
// change, so a majority that shows none has missed no renewal that counts.
func (s *Set) hear(slot int, beat *layout.Heartbeat, readAt time.Duration) {
	p := &s.peers[slot]
	if beat.Compare(p.beat.Stamp) > 0 {
		now := s.Env.Now()
		p.risen = beat.Generation <= p.listed && beat.Generation == p.beat.Generation
		p.beat = *beat
		p.watch.Change(delta.Record{Generation: beat.Generation, Joined: beat.State == layout.Joined, Timeouts: beat.Timeouts}, p.watch.ReadAt, now)
		for _, dead := range beat.Dead {
			if dead.Slot < len(s.peers) {
				s.peers[dead.Slot].listed, s.peers[dead.Slot].risen = max(s.peers[dead.Slot].listed, dead.Generation), false
			}
		}
		if beat.Settings.Compare(s.config.Version) > 0 && beat.Settings.Compare(s.shown) > 0 {
			s.shown = beat.Settings
		}
		if beat.Recovery > 0 {
			p.recovers = now + beat.Recovery
		}
	}
	p.watch.ReadAt = max(p.watch.ReadAt, readAt)
}

// gone returns, under s.mu, the slot's highest generation that has no holders.
func (s *Set) gone(slot int) uint64 {
	p := &s.peers[slot]
	gone := p.beat.Generation
	if p.beat.State == layout.Joined {
		gone--
	}
	return max(gone, p.listed, s.config.Freed[slot].Gone)
}

// Gone returns each slot's highest generation that is known to have no holders.
func (s *Set) Gone() []uint64 {
	s.mu.Lock()
	defer s.mu.Unlock()
	gone := make([]uint64, len(s.peers))
	for slot := range gone {
		gone[slot] = s.gone(slot)
	}
	return gone
}

// Standing returns a slot's latest heartbeat, and its highest generation that has no holders.
func (s *Set) Standing(slot int) (beat layout.Heartbeat, gone uint64) {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peers[slot].beat, s.gone(slot)
}

// Peer is a slot's latest heartbeat, and the verdict on it.
type Peer struct {
	Slot int
	layout.Heartbeat
	Liveness delta.Liveness
	Silent   time.Duration // for how long it is proven not to have renewed
	// Gone says that all hosts can know that it has no holders. One that is only
	// Dead has first to be listed, so that it hears of that if it was just paused.
	Gone bool
	// Risen says that it has renewed since it was listed.
	Risen bool
	// Problem is why no majority has a copy that can be read.
	Problem error
	ReadAt  time.Duration
}

// Owner returns the slot and its generation.
func (p Peer) Owner() layout.Owner { return layout.Owner{Slot: p.Slot, Generation: p.Generation} }

// Peer tells of a slot without I/O.
func (s *Set) Peer(slot int) Peer {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.peer(slot)
}

// Peers tells of the slots that were ever used, or cannot be read.
func (s *Set) Peers() (used []Peer) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for slot := range s.peers {
		if p := &s.peers[slot]; p.beat.Generation != 0 || p.flaw != nil {
			if p := s.peer(slot); p.Generation != 0 || p.Problem != nil {
				used = append(used, p)
			}
		}
	}
	return used
}

func (s *Set) peer(slot int) Peer {
	known := s.peers[slot] // a copy, which Judge may change
	reads, heads := make([]time.Duration, 0, layout.MaxDisks), make([]time.Duration, 0, layout.MaxDisks)
	for _, d := range s.config.Members {
		d.mu.Lock()
		if d.ID == 0 {
			reads, heads = append(reads, delta.Never), append(heads, delta.Never)
		} else {
			reads, heads = append(reads, d.readAt[slot]), append(heads, slices.Max(d.readAt))
		}
		d.mu.Unlock()
	}
	p := Peer{Slot: slot, Heartbeat: known.beat, Gone: known.beat.Generation <= s.gone(slot), Risen: known.risen, ReadAt: byMajority(reads)}
	verdict := known.watch.Judge(p.ReadAt)
	switch p.Liveness, p.Silent = verdict.Liveness, verdict.Silent; {
	case known.flaw != nil && p.ReadAt < byMajority(heads):
		p.Problem, p.Liveness = known.flaw, delta.Unknown
	case p.Generation <= s.config.Freed[slot].Gone:
		p.Liveness = delta.Free
	case p.Gone && p.State == layout.Joined:
		p.Liveness = delta.Dead
	}
	return p
}

// byMajority returns the latest time that most have reached.
func byMajority(times []time.Duration) time.Duration {
	slices.Sort(times)
	return times[(len(times)-1)/2]
}

// Recovery returns how long nothing may be granted, because of a restore that we
// have noticed, and of one that any host has.
func (s *Set) Recovery() (own, all time.Duration) {
	s.mu.Lock()
	defer s.mu.Unlock()
	until := s.recover
	for slot := range s.peers {
		// A dead host's heartbeat would say so for ever.
		if p := &s.peers[slot]; p.recovers > until && (p.beat.Recovery == 0 || p.beat.Generation > s.gone(slot)) {
			until = p.recovers
		}
	}
	now := s.Env.Now()
	return max(0, s.recover-now), max(0, until-now)
}
