package lease

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
)

// retryPause is the pause between attempts at giving up an lver or a hold.
const retryPause = 250 * time.Millisecond

type stage int

const (
	asking stage = iota
	exclusive
	shared
	upgrading
	releasing
)

// hold is this host's claim on one area. Local sharers have one between them.
type hold struct {
	host     *Host
	resource Resource
	brief    bool

	// disk orders the use of what follows, once the hold has been granted.
	disk      env.Line
	area      *paxos.Area
	claim     *paxos.Claim
	granted   bool
	unsettled bool   // it is shared, but may own the leader too
	shown     *Lease // whose process and note other hosts see

	verifying  atomic.Bool
	verifiedAt atomic.Int64

	// Guarded by queues.mu.
	stage  stage
	leases []*Lease
}

// onDisk runs fn when the hold's earlier I/O has finished.
func (h *hold) onDisk(fn func() error) error { return h.disk.Do(h.host.ls.env, fn) }

func (h *hold) setStage(from, to stage) {
	h.host.queues.update(h.resource, func(*line) {
		if h.stage == from {
			h.stage = to
		}
	})
}

// giveUp ends the claim, and lets the next caller in. If the storage fails, that
// waits until a retry succeeds: the lease may still be ours on disk.
func (h *hold) giveUp() error {
	h.unsettled = false
	host, err := h.host, h.releaseOnDisk()
	finish := func() { host.queues.update(h.resource, func(l *line) { l.hold = nil }) }
	if err == nil || host.check() != nil {
		finish()
		return err
	}
	// Leave and Rejoin wait for the hold to go, and so for this goroutine.
	host.ls.env.Go(func() {
		defer finish()
		for began, err := host.ls.env.Now(), err; err != nil; err = h.releaseOnDisk() {
			hopeless := !transient(err) || host.ls.env.Now()-began > host.timeouts.Fail()
			host.queues.trouble(h.resource, fmt.Errorf("resource %q: an earlier release has not finished: %w", h.resource.name, err), hopeless)
			if env.Sleep(host.ctx, host.ls.env, retryPause) != nil {
				return
			}
		}
	})
	return err
}

func (h *hold) releaseOnDisk() error {
	if err := h.host.member.Check(); err != nil {
		return err
	}
	// The engine's holds guard its own writes elsewhere, until they have landed.
	if h.brief && h.granted && h.resource.place().Device.Pending(0, math.MaxInt64) {
		return blockio.ErrPending
	}
	return h.claim.Release()
}

// keepRetracting goes on in the background after a sharer has failed to free the
// leader. Releasing the hold ends it.
func (h *hold) keepRetracting() {
	h.unsettled = true
	h.host.ls.env.Go(func() {
		for env.Sleep(h.host.ctx, h.host.ls.env, retryPause) == nil && h.onDisk(h.settle) != nil {
		}
	})
}

func (h *hold) settle() (err error) {
	if h.unsettled {
		err = h.claim.Retract()
		h.unsettled = err != nil
	}
	return err
}
