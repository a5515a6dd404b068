package cluster

import (
	"sync"
	"testing"
	"time"
)

// referee judges the exclusive holds of a scene's one resource.
//
// A hold counts from when we hear of it until the sending of the last question
// that its holder answered. It surely lasted that long, so no delay in a guest
// or on the way can make two holds seem to overlap.
type referee struct {
	t       *testing.T
	mu      sync.Mutex
	last    *hold
	highest uint64
}

type hold struct {
	host    string
	token   uint64
	granted time.Time
	next    *hold
	excused bool // it may overlap, or has been reported
}

func (r *referee) grant(host string, token uint64) *hold {
	r.mu.Lock()
	defer r.mu.Unlock()
	if token <= r.highest {
		r.t.Errorf("token out of order: %s got %d after %d", host, token, r.highest)
	}
	h := &hold{host: host, token: token, granted: time.Now()}
	if r.last != nil {
		r.last.next = h
	}
	r.last, r.highest = h, max(r.highest, token)
	return h
}

// lasted records that a holder was still running at some time.
func (r *referee) lasted(h *hold, until time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if next := h.next; next != nil && until.After(next.granted) && !h.excused {
		r.t.Errorf("two holders: %s runs on with token %d, after %s got token %d", h.host, h.token, next.host, next.token)
		h.excused = true
	}
}

// excuse lets a hold overlap with later ones.
func (r *referee) excuse(h *hold) {
	r.mu.Lock()
	defer r.mu.Unlock()
	h.excused = true
}

// restartTokens is for a lockspace that has been made anew.
func (r *referee) restartTokens() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.highest = 0
}
