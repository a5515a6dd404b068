package grant

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const (
	// VerifyPeriod is how often a host looks whether its leases are still its own.
	// Its clock cannot tell: that stands still while a virtual machine is paused.
	VerifyPeriod = 500 * time.Millisecond
	// VerifyBatch is how many it looks at each time, unless there is reason for doubt.
	VerifyBatch = 16
	// doubtLasts outlasts a usual ballot. The winner of a slow one calls us.
	doubtLasts = 2 * time.Second
)

// verifier reads the resources of a host's holds, a few at a time, so that
// storage that hangs holds up only its own.
type verifier struct {
	host       *Host
	doubtUntil atomic.Int64

	mu      sync.Mutex
	due     []*grant
	readers int
}

func (h *Host) keepVerifying() {
	e, v := h.env, &verifier{host: h}
	seen := h.member.Signs()
	for h.awaitNextLook() {
		grants := h.queues.byLastVerified()
		if len(grants) > VerifyBatch {
			// Other hosts' timestamps show a pause sooner than our turn through the holds would.
			_ = h.member.Survey() // if reads fail, so will the renewals
		}
		if now := h.member.Signs(); now != seen {
			seen = now
			v.doubtUntil.Store(int64(e.Now() + doubtLasts))
		}
		if !v.doubts() {
			grants = grants[:min(len(grants), VerifyBatch)]
		}
		v.add(grants)
	}
}

// awaitNextLook reports whether there is to be one. A host that has failed goes on
// looking while its holders have time left, since a pause may have used that up.
func (h *Host) awaitNextLook() bool {
	if h.ctx.Err() == nil && env.Sleep(h.ctx, h.env, VerifyPeriod) == nil {
		return true
	}
	if len(h.queues.byLastVerified()) == 0 {
		return false
	}
	h.env.Wait(VerifyPeriod)
	return h.holdersMayRun()
}

func (h *Host) holdersMayRun() bool { return h.Term.Check() == nil || h.Term.Health().Grace > 0 }

func (v *verifier) doubts() bool { return int64(v.host.env.Now()) < v.doubtUntil.Load() }

// byLastVerified lists the grants that callers have, the newest of them first,
// and then those that have waited longest for a look.
func (q *waitQueues) byLastVerified() []*grant {
	q.mu.Lock()
	defer q.mu.Unlock()
	grants := q.grants()
	slices.SortStableFunc(grants, func(a, b *grant) int { return cmp.Compare(a.verifiedAt.Load(), b.verifiedAt.Load()) })
	return grants
}

func (v *verifier) add(grants []*grant) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, g := range grants {
		g.verifiedAt.Store(int64(v.host.env.Now()))
		if !g.verifying.Swap(true) {
			v.due = append(v.due, g)
		}
	}
	for range min(len(v.due), VerifyBatch-v.readers) {
		v.readers++
		v.host.env.Go(v.read) // a release waits for it, in the grant's line
	}
}

func (v *verifier) read() {
	for g := v.next(); g != nil; g = v.next() {
		_ = g.onDisk(func() error { return g.verify(v.doubts()) }) // a loss has been acted on, and trouble proves nothing
		g.verifying.Store(false)
	}
}

func (v *verifier) next() (g *grant) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.due) == 0 {
		v.readers--
		return nil
	}
	g, v.due = v.due[0], v.due[1:]
	return g
}

func (g *grant) verify(doubt bool) error {
	q := g.host.queues
	q.mu.Lock()
	released := g.stage == releasing
	q.mu.Unlock()
	if released || g.unsettled || !g.host.holdersMayRun() {
		return nil
	}
	err := g.claim.Verify(doubt)
	if g.host.holdersMayRun() && g.claim.Replaced() {
		g.host.Term.Lose(fmt.Errorf("resource %q: it was removed, and another resource has its name", g.resource.Name))
	}
	return err
}
