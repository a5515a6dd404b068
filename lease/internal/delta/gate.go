package delta

import (
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// Gate returns dev with writes refused once the membership has ended.
func (m *Member) Gate(dev blockio.Device) blockio.Device { return gate{dev, m} }

type gate struct {
	blockio.Device
	member *Member
}

func (g gate) Write(p []byte, off int64, timeout time.Duration) error {
	m, done := g.member, make(chan struct{})
	m.mu.Lock()
	m.writing = append(m.writing, done)
	m.mu.Unlock()
	err := m.Check()
	if err == nil {
		err = g.Device.Write(p, off, timeout)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	if err != nil && !slices.Contains(m.troubled, g.Device) {
		m.troubled = append(m.troubled, g.Device)
	}
	m.writing = slices.DeleteFunc(m.writing, func(c chan struct{}) bool { return c == done })
	close(done)
	return err
}

// Settled waits for the writes of a membership that has ended, and reports
// whether none can land any more, on any device.
func (m *Member) Settled() bool {
	m.mu.Lock()
	writing := slices.Clone(m.writing)
	m.mu.Unlock()
	for _, done := range writing {
		m.space.env.Wait(env.Forever, done)
	}
	m.mu.Lock()
	defer m.mu.Unlock()
	return !pending(m.space.dev) && !slices.ContainsFunc(m.troubled, pending)
}

func pending(dev blockio.Device) bool { return dev.Pending(0, math.MaxInt64) }
