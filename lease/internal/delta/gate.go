package delta

import (
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
)

// Gate returns dev with writes refused once the membership has ended.
func (m *Member) Gate(dev blockio.Device) blockio.Device { return gate{dev, m} }

type gate struct {
	blockio.Device
	member *Member
}

func (g gate) Write(p []byte, off int64, timeout time.Duration) error {
	m := g.member
	if err := m.Check(); err != nil {
		return err
	}
	err := g.Device.Write(p, off, timeout)
	if err != nil {
		m.mu.Lock()
		defer m.mu.Unlock()
		if !slices.Contains(m.troubled, g.Device) {
			m.troubled = append(m.troubled, g.Device)
		}
	}
	return err
}

// Pending reports whether a write that timed out may still land, on any device.
func (m *Member) Pending() bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return pending(m.space.dev) || slices.ContainsFunc(m.troubled, pending)
}

func pending(dev blockio.Device) bool { return dev.Pending(0, math.MaxInt64) }
