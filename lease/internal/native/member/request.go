package member

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// request stays in our heartbeat until the holder has surely read it.
type request struct {
	layout.Request
	heard layout.Stamp // the holder's heartbeat once it has
	until time.Duration
}

// Request publishes one, as soon as there is room for it.
func (m *Member) Request(r layout.Request) error {
	const renewals = 3 // one may be under way, and one on its way to us
	for e := m.Set.Env; ; {
		holder := m.Set.Peer(r.Slot)
		asked := request{r, layout.Stamp{Generation: holder.Generation, Count: holder.Count + renewals}, e.Now() + holder.Timeouts.Warn()}
		m.mu.Lock()
		room := len(m.outgoing) < layout.MaxRequests
		if room {
			m.outgoing = append(m.outgoing, asked)
		}
		m.mu.Unlock()
		if room {
			return m.Renew()
		} else if err := env.Sleep(m.Term.Context(), e, m.Term.Timeouts.Period()/4); err != nil {
			return err
		}
	}
}

// standingRequests runs under m.mu.
func (m *Member) standingRequests() (standing []layout.Request) {
	m.outgoing = slices.DeleteFunc(m.outgoing, func(r request) bool {
		beat, _ := m.Set.Standing(r.Slot)
		return slices.Contains(m.beat.Requests, r.Request) && (beat.Compare(r.heard) >= 0 || m.Set.Env.Now() > r.until)
	})
	for _, r := range m.outgoing {
		standing = append(standing, r.Request)
	}
	return standing
}

// hearRequests keeps the strongest for each area.
func (m *Member) hearRequests() {
	for _, p := range m.Set.Peers() {
		for _, r := range p.Requests {
			m.mu.Lock()
			if last := m.incoming[r.Area]; r.Slot == m.Own.Slot && (r.Token > last.Token || r.Token == last.Token && r.Force && !last.Force) {
				m.incoming[r.Area] = r
				m.called.Ring()
			}
			m.mu.Unlock()
		}
	}
}

// Called rings at each new request.
func (m *Member) Called() *env.Bell { return &m.called }

// Requested returns the last for an area, or the zero one.
func (m *Member) Requested(a layout.Area) layout.Request {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.incoming[a]
}
