package grant

import (
	"fmt"
	"math"
	"sync/atomic"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
)

// retryPause is the pause between attempts at giving up a proposal or a hold.
const retryPause = 250 * time.Millisecond

// stage is where a grant is in its life.
//
//	asking ──► exclusive, shared or releasing
//	exclusive ──► shared ──► upgrading ──► exclusive or shared
//	any ──► releasing
type stage int

const (
	asking stage = iota
	exclusive
	shared
	upgrading
	releasing
)

// grant is this host's lease on one resource. Local sharers have one between them.
type grant struct {
	host     *Host
	resource Resource
	brief    bool
	passing  bool // it ends at once, so a try waits for it

	// disk orders the use of what follows.
	disk      env.Line
	claim     Claim
	granted   bool
	unsettled bool   // it is shared, but may own the leader too
	shown     *Lease // whose process and note other hosts see

	verifying  atomic.Bool
	verifiedAt atomic.Int64

	// Guarded by queues.mu.
	stage  stage
	leases []*Lease
}

// onDisk runs fn when the grant's earlier I/O has finished.
func (g *grant) onDisk(fn func() error) error { return g.disk.Do(g.host.env, fn) }

func (g *grant) setStage(from, to stage) {
	g.host.queues.update(g.resource, func(*waitQueue) {
		if g.stage == from {
			g.stage = to
		}
	})
}

// giveUp ends the claim, and lets the next caller in. If the storage fails, that
// waits until a retry succeeds: the lease may still be ours on disk.
func (g *grant) giveUp() error {
	g.unsettled = false
	host, err := g.host, g.releaseOnDisk()
	finish := func() { host.queues.update(g.resource, func(l *waitQueue) { l.grant = nil }) }
	if err == nil || host.Check() != nil {
		finish()
		return err
	}
	// Leave and Rejoin wait for the hold to go, and so for this goroutine.
	host.env.Go(func() {
		defer finish()
		for began, err := host.env.Now(), err; err != nil; err = g.releaseOnDisk() {
			hopeless := !transient(err) || host.env.Now()-began > host.Term.Timeouts.Fail()
			host.queues.trouble(g.resource, fmt.Errorf("resource %q: an earlier release has not finished: %w", g.resource.Name, err), hopeless)
			if env.Sleep(host.ctx, host.env, retryPause) != nil {
				return
			}
		}
	})
	return err
}

func (g *grant) releaseOnDisk() error {
	if err := g.host.Term.Check(); err != nil {
		return err
	}
	// The engine's holds guard its own writes elsewhere, until they have landed.
	if g.brief && g.granted && g.resource.Place().Device != nil && g.resource.Place().Device.Pending(0, math.MaxInt64) {
		return blockio.ErrPending
	}
	return g.claim.Release()
}

// keepRetracting goes on in the background after a sharer has failed to free the
// leader. Releasing the hold ends it.
func (g *grant) keepRetracting() {
	g.unsettled = true
	g.host.env.Go(func() {
		for env.Sleep(g.host.ctx, g.host.env, retryPause) == nil && g.onDisk(g.settle) != nil {
		}
	})
}

func (g *grant) settle() (err error) {
	if g.unsettled {
		err = g.claim.Retract()
		g.unsettled = err != nil
	}
	return err
}
