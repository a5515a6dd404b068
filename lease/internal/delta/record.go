package delta

import (
	"maps"
	"slices"
	"sync"
	"time"
)

// What is in this file is only ever shown. No decision depends on it.

// Renewal is one try at renewing.
type Renewal struct {
	Took   time.Duration
	Failed bool
}

const keptRenewals = 10

type renewalTimes struct {
	mu     sync.Mutex
	recent []Renewal
	count  uint64
}

func (t *renewalTimes) add(r Renewal) {
	t.mu.Lock()
	defer t.mu.Unlock()
	t.recent = append(t.recent[max(0, len(t.recent)-keptRenewals+1):], r)
	t.count++
}

// Renewals returns the latest tries, oldest first, and the number of all.
func (m *Member) Renewals() ([]Renewal, uint64) {
	m.times.mu.Lock()
	defer m.times.mu.Unlock()
	return slices.Clone(m.times.recent), m.times.count
}

// Known returns the slots that have been seen in use, as last read. Those read
// more than maxAge ago are Unknown.
func (s *Space) Known(maxAge time.Duration) (hosts []Host) {
	s.mu.Lock()
	defer s.mu.Unlock()
	now := s.env.Now()
	for _, id := range slices.Sorted(maps.Keys(s.table.slots)) {
		h := s.table.slots[id]
		if hosts = append(hosts, h.Host); now-h.readAt > maxAge {
			hosts[len(hosts)-1].Liveness = Unknown
		}
	}
	return hosts
}
