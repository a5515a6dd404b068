package session

import "sync"

// LastMade follows lease.ResourceStatus.Made for a name. An rm on another host may show in nothing
// else: a waiter keeps the resource, or a new one gets its place.
type LastMade struct {
	mu          sync.Mutex
	first, last uint64
	seen        bool
	failed      bool // the latest look
}

// saw follows a look at the lease. Those can end in any order.
func (m *LastMade) saw(made uint64, err error) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if m.failed = err != nil; m.failed {
		return
	} else if !m.seen {
		m.seen, m.first = true, made
	}
	m.first, m.last = min(m.first, made), max(m.last, made)
}

// now also reports whether that is all that the name has ever shown, and whether it is up to date.
func (m *LastMade) now() (made uint64, only, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.last, m.first == m.last, m.seen && !m.failed
}

// Seen reports whether there has been a look.
func (m *LastMade) Seen() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.seen
}
