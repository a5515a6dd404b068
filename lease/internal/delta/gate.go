package delta

import (
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// Gate returns dev with writes refused once the term has ended.
func (t *Term) Gate(dev blockio.Device) blockio.Device { return gate{dev, t} }

type gate struct {
	blockio.Device
	term *Term
}

func (g gate) Write(p []byte, off int64, timeout time.Duration) error {
	t, done := g.term, make(chan struct{})
	t.mu.Lock()
	t.writing = append(t.writing, done)
	t.mu.Unlock()
	err := t.Check()
	if err == nil {
		err = g.Device.Write(p, off, timeout)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	if err != nil && !slices.Contains(t.troubled, g.Device) {
		t.troubled = append(t.troubled, g.Device)
	}
	t.writing = slices.DeleteFunc(t.writing, func(c chan struct{}) bool { return c == done })
	close(done)
	return err
}

// Settled waits for the writes of a term that has ended, and reports
// whether none can land any more, on any device.
func (t *Term) Settled() bool {
	t.mu.Lock()
	writing := slices.Clone(t.writing)
	t.mu.Unlock()
	for _, done := range writing {
		t.env.Wait(env.Forever, done)
	}
	t.mu.Lock()
	defer t.mu.Unlock()
	return !slices.ContainsFunc(t.troubled, pending)
}

func pending(dev blockio.Device) bool { return dev.Pending(0, math.MaxInt64) }
