package lease

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const (
	// verifyPeriod is how often a host looks whether its leases are still its own.
	// Its clock cannot tell: that stands still while a virtual machine is paused.
	verifyPeriod = 500 * time.Millisecond
	// verifyBatch is how many it looks at each time, unless there is reason for doubt.
	verifyBatch = 16
	// doubtLasts outlasts a usual ballot. The winner of a slow one calls us.
	doubtLasts = 2 * time.Second
)

// verifier reads the resources of a host's holds, a few at a time, so that
// storage that hangs holds up only its own.
type verifier struct {
	host       *Host
	doubtUntil atomic.Int64

	mu      sync.Mutex
	due     []*hold
	readers int
}

func (h *Host) keepVerifying() {
	e, v := h.ls.env, &verifier{host: h}
	// Each is a sign that a lease may have gone: time has jumped, a taker has
	// called, or a file has appeared.
	signs := func() uint64 { return h.ls.space.Leaps() + h.member.Calls() + h.ls.names.appeared.Load() }
	seen := signs()
	for h.awaitNextLook() {
		holds := h.queues.byLastVerified()
		if len(holds) > verifyBatch {
			// Other hosts' timestamps show a pause sooner than our turn through the holds would.
			_ = h.member.Survey() // if reads fail, so will the renewals
		}
		if now := signs(); now != seen {
			seen = now
			v.doubtUntil.Store(int64(e.Now() + doubtLasts))
		}
		if !v.doubts() {
			holds = holds[:min(len(holds), verifyBatch)]
		}
		v.add(holds)
	}
}

// awaitNextLook reports whether there is to be one. A host that has failed goes on
// looking while its holders have time left, since a pause may have used that up.
func (h *Host) awaitNextLook() bool {
	if h.ctx.Err() == nil && env.Sleep(h.ctx, h.ls.env, verifyPeriod) == nil {
		return true
	}
	if len(h.queues.byLastVerified()) == 0 {
		return false
	}
	h.ls.env.Wait(verifyPeriod)
	return h.holdersMayRun()
}

func (h *Host) holdersMayRun() bool { return h.member.Check() == nil || h.member.Health().Grace > 0 }

func (v *verifier) doubts() bool { return int64(v.host.ls.env.Now()) < v.doubtUntil.Load() }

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
		_ = h.onDisk(func() error { return h.verify(v.doubts()) }) // a loss has been acted on, and trouble proves nothing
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

func (h *hold) verify(doubt bool) error {
	q := h.host.queues
	q.mu.Lock()
	released := h.stage == releasing
	q.mu.Unlock()
	if released || h.unsettled || !h.host.holdersMayRun() {
		return nil
	}
	err := h.claim.Verify(doubt)
	if h.host.holdersMayRun() && h.host.ls.replaced(h.resource) {
		h.lose(errors.New("it was removed, and another resource has its name"))
	}
	return err
}

// lose ends the membership at once. If one lease was taken, so may all be.
func (h *hold) lose(why error) {
	wentBack := errors.Is(why, ErrWentBack)
	if wentBack {
		h.host.ls.space.WentBack()
	}
	if h.host.member.Lose(fmt.Errorf("resource %q: %w", h.resource.name, why)); wentBack {
		_ = h.host.member.CheckSlot() // only a slot that is found restored now can be taken back at once
	}
}
