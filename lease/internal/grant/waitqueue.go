package grant

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// waitQueues lines up this host's callers, in order of arrival, for each area. The
// host has one record there: its grant may write it or, if there is none, the
// first in line.
type waitQueues struct {
	env   env.Env
	host  context.Context
	owner delta.Owner

	mu       sync.Mutex
	byPlace  map[queueKey]*waitQueue
	trackers map[queueKey]*queue.Tracker // of areas where other hosts were waiting
	empty    chan struct{}               // closed while there is no queue
}

type queueKey struct {
	quorum.Disk
	lane int64
}

type waitQueue struct {
	grant   *grant
	waiters []*waiter
}

// waiter is one caller's place in a queue.
type waiter struct {
	own      *grant // that it would have
	resource Resource
	shared   bool
	blocking bool // it waits for holders

	called  env.Bell
	blocked bool  // it is first, and waits for another host
	err     error // why it was sent away
}

func newWaitQueues(e env.Env, host context.Context, owner delta.Owner) *waitQueues {
	q := &waitQueues{env: e, host: host, owner: owner, empty: make(chan struct{})}
	q.byPlace, q.trackers = map[queueKey]*waitQueue{}, map[queueKey]*queue.Tracker{}
	close(q.empty)
	return q
}

func (q *waitQueues) held(r Resource) *errs.HeldError {
	return &errs.HeldError{Resource: r.Name, HostID: int(q.owner.Host), Generation: q.owner.Generation}
}

// blocks reports whether w would have to wait for a holder.
func (l *waitQueue) blocks(w *waiter) bool {
	if g := l.grant; g != nil && !g.passing && g.resource == w.resource && (g.stage == exclusive || g.stage != releasing && !w.shared) {
		return true
	}
	for _, o := range l.waiters {
		if o == w {
			break
		}
		if o.resource == w.resource && o.blocking && (o.blocked || !(o.shared && w.shared || o.own.passing && w.own.passing)) {
			return true
		}
	}
	return false
}

// update changes the queue of r's area under q.mu, and tells those whom that concerns.
func (q *waitQueues) update(r Resource, change func(*waitQueue)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.byPlace[r.key()]
	if l == nil {
		if l = new(waitQueue); len(q.byPlace) == 0 {
			q.empty = make(chan struct{})
		}
		q.byPlace[r.key()] = l
	}
	change(l)
	for i, w := range l.waiters {
		if !w.blocking && w.err == nil && l.blocks(w) {
			w.err = q.held(w.resource)
		}
		if i == 0 || w.err != nil {
			w.called.Ring()
		}
	}
	if l.grant == nil && len(l.waiters) == 0 {
		if delete(q.byPlace, r.key()); len(q.byPlace) == 0 {
			close(q.empty)
		}
	}
}

// enter puts w in line, and reports whether it has to wait for a holder there.
func (q *waitQueues) enter(w *waiter) (blocked bool) {
	q.update(w.resource, func(l *waitQueue) {
		blocked, l.waiters = l.blocks(w), append(l.waiters, w)
	})
	return blocked
}

// await returns once w is first in line, and the host holds nothing there or
// has a shared hold that w could join.
func (q *waitQueues) await(ctx context.Context, w *waiter) (local *grant, err error) {
	for {
		w.called.Take()
		q.mu.Lock()
		l := q.byPlace[w.resource.key()]
		g, err := l.grant, cmp.Or(w.err, context.Cause(q.host), context.Cause(ctx))
		ready := l.waiters[0] == w && (g == nil || w.shared && g.stage == shared && g.resource == w.resource)
		q.mu.Unlock()
		if ready || err != nil {
			return g, err
		}
		q.env.Wait(env.Forever, w.called.C(), ctx.Done(), q.host.Done())
	}
}

// block sends away the tries behind w, which waits for another host.
func (q *waitQueues) block(w *waiter) { q.update(w.resource, func(*waitQueue) { w.blocked = true }) }

// leave takes w out of line, if it is still there.
func (q *waitQueues) leave(w *waiter) { q.update(w.resource, func(l *waitQueue) { l.remove(w) }) }

func (l *waitQueue) remove(w *waiter) {
	l.waiters = slices.DeleteFunc(l.waiters, func(o *waiter) bool { return o == w })
}

// withTracker lends fn, which runs for the first in line, the tracker of r's area.
func (q *waitQueues) withTracker(r Resource, fn func(*queue.Tracker) error) error {
	q.mu.Lock()
	tracker := cmp.Or(q.trackers[r.key()], new(queue.Tracker))
	q.mu.Unlock()
	err := fn(tracker)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.trackers[r.key()] = tracker; tracker.Idle() {
		delete(q.trackers, r.key())
	}
	return err
}

// reused reports whether r's area is in use here under another name.
func (q *waitQueues) reused(r Resource) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.byPlace[r.key()]
	return l != nil && (l.grant != nil && l.grant.resource != r || slices.ContainsFunc(l.waiters, func(w *waiter) bool { return w.resource != r }))
}

// trouble gives the error to the tries that wait for r's area or, with everyone, to all.
func (q *waitQueues) trouble(r Resource, err error, everyone bool) {
	q.update(r, func(l *waitQueue) {
		for _, w := range l.waiters {
			if everyone || !w.blocking {
				w.err = err
			}
		}
	})
}

// grants lists, under q.mu, the grants that callers have, by name.
func (q *waitQueues) grants() []*grant {
	var grants []*grant
	for _, l := range q.byPlace {
		if g := l.grant; g != nil && g.stage != releasing && !g.brief {
			grants = append(grants, g)
		}
	}
	slices.SortFunc(grants, func(a, b *grant) int {
		return cmp.Or(cmp.Compare(a.resource.Name, b.resource.Name), cmp.Compare(a.resource.Place().Offset, b.resource.Place().Offset), cmp.Compare(a.resource.lane, b.resource.lane))
	})
	return grants
}

// unlessHeld runs fn, with no grant possible meanwhile, if no caller holds a lease.
func (q *waitQueues) unlessHeld(fn func()) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if grants := q.grants(); len(grants) > 0 {
		return q.held(grants[0].resource)
	}
	fn()
	return nil
}
