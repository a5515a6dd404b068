package slots

import (
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// calls are how hosts get each other's attention: by a bit in the caller's slot.
type calls struct {
	count  atomic.Uint64 // of calls heard
	urgent env.Bell      // renew now, to get a call out
	called env.Bell

	mu    sync.Mutex
	heard map[uint64]uint64        // by caller, the timestamp of its last call
	until map[uint64]time.Duration // by the host that is called
}

// Call asks a host to look at its leases and their request records. The bit stays
// for 6T, or for as long as the other's renewals need.
func (m *Member) Call(host Host) {
	c := &m.calls
	if host.ID == m.owner.Host {
		c.called.Ring()
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	c.until[host.ID] = m.space.env.Now() + m.Timeouts.AtLeast(host.Timeouts).Warn()
	c.urgent.Ring()
}

// Called rings when some host has called this one.
func (m *Member) Called() *env.Bell { return &m.calls.called }

// Calls counts the times that other hosts have called this one.
func (m *Member) Calls() uint64 { return m.calls.count.Load() }

func (c *calls) mark(slot []byte, now time.Duration) {
	c.mu.Lock()
	defer c.mu.Unlock()
	maps.DeleteFunc(c.until, func(_ uint64, until time.Duration) bool { return now > until })
	for host := range c.until {
		ondisk.SetSlotBit(slot, host)
	}
}

// hear counts each renewal of a caller once, so a dead one's bit rings no more.
func (c *calls) hear(me uint64, hosts []Host) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for i := range hosts {
		h := &hosts[i]
		if h.Problem == nil && slices.Contains(h.Calls, int(me)) && c.heard[h.ID] != h.Slot.Timestamp {
			c.heard[h.ID] = h.Slot.Timestamp
			c.count.Add(1)
			c.called.Ring()
		}
	}
}
