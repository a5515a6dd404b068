package lease

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const (
	// verifyPeriod is how often a host looks whether its leases are still its own.
	// Its clock cannot tell: that stands still while a virtual machine is paused.
	verifyPeriod = 500 * time.Millisecond
	// verifyBatch is how many it looks at each time, unless there is reason for doubt.
	verifyBatch = 16
	// doubtLasts outlasts the ballot of a host that has just taken us for dead.
	doubtLasts = 2 * time.Second
)

// verifier reads the resources of a host's holds, a few at a time, so that
// storage that hangs holds up only its own.
type verifier struct {
	host *Host

	mu      sync.Mutex
	due     []*hold
	readers int
}

func (h *Host) keepVerifying() {
	e, v := h.ls.env, &verifier{host: h}
	leaps, doubtUntil := h.ls.space.Leaps(), time.Duration(0)
	for env.Sleep(h.ctx, e, verifyPeriod) == nil {
		holds := h.queues.byLastVerified()
		if len(holds) > verifyBatch {
			// Other hosts' timestamps show a pause sooner than our turn through the holds would.
			_ = h.member.Survey() // if reads fail, so will the renewals
		}
		if now := h.ls.space.Leaps(); now != leaps {
			leaps, doubtUntil = now, e.Now()+doubtLasts
		}
		if e.Now() >= doubtUntil {
			holds = holds[:min(len(holds), verifyBatch)]
		}
		v.add(holds)
	}
}

// byLastVerified lists the holds that callers have, the newest of them first,
// and then those that have waited longest for a look.
func (q *queues) byLastVerified() []*hold {
	q.mu.Lock()
	defer q.mu.Unlock()
	holds := q.holds()
	slices.SortStableFunc(holds, func(a, b *hold) int { return cmp.Compare(a.verifiedAt.Load(), b.verifiedAt.Load()) })
	return holds
}

func (v *verifier) add(holds []*hold) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, h := range holds {
		h.verifiedAt.Store(int64(v.host.ls.env.Now()))
		if !h.verifying.Swap(true) {
			v.due = append(v.due, h)
		}
	}
	for range min(len(v.due), verifyBatch-v.readers) {
		v.readers++
		v.host.ls.env.Go(v.read) // a release waits for it, in the hold's line
	}
}

func (v *verifier) read() {
	for h := v.next(); h != nil; h = v.next() {
		_ = h.onDisk(h.verify) // a loss has been acted on, and trouble proves nothing
		h.verifying.Store(false)
	}
}

func (v *verifier) next() (h *hold) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.due) == 0 {
		v.readers--
		return nil
	}
	h, v.due = v.due[0], v.due[1:]
	return h
}

func (h *hold) verify() error {
	q := h.host.queues
	q.mu.Lock()
	released := h.stage == releasing
	q.mu.Unlock()
	if released || h.unsettled || h.host.check() != nil {
		return nil
	}
	if err := h.host.ls.checkNotReplaced(h.resource); errors.Is(err, ErrRemoved) {
		h.lose(err)
	}
	return h.claim.Verify()
}

// lose ends the membership at once. If one lease was taken, so may all be.
func (h *hold) lose(why error) {
	if errors.Is(why, ErrWentBack) {
		h.host.ls.space.WentBack()
	}
	h.host.member.Lose(fmt.Errorf("resource %q: %w", h.resource.name, why))
}
