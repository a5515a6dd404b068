package lease

import (
	"cmp"
	"context"
	"slices"
	"sync"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// queues lines up this host's callers, in order of arrival, for each area. The
// host has one dblock there: its hold may write it or, if there is none, the
// first in line.
type queues struct {
	env   env.Env
	host  context.Context
	owner ondisk.Owner

	mu       sync.Mutex
	lines    map[quorum.Disk]*line
	lookouts map[quorum.Disk]*queue.Tracker // of areas where other hosts were waiting
	empty    chan struct{}                  // closed while there is no line
}

type line struct {
	hold  *hold
	turns []*turn
}

// turn is one caller's place in a line.
type turn struct {
	resource Resource
	shared   bool
	patient  bool // it waits for holders
	brief    bool // the engine's own hold, which ends by itself
	deleting bool // it asks for a tombstone
	unlisted bool // the resource has no entry in the index, or none yet

	after uint64 // if set, it gives up once a ballot has gone past this lver

	called  env.Bell
	blocked bool  // it is first, and waits for another host
	err     error // why it was sent away
}

func newQueues(e env.Env, host context.Context, owner ondisk.Owner) *queues {
	q := &queues{env: e, host: host, owner: owner, empty: make(chan struct{})}
	q.lines, q.lookouts = map[quorum.Disk]*line{}, map[quorum.Disk]*queue.Tracker{}
	close(q.empty)
	return q
}

func (q *queues) held(r Resource) *HeldError {
	return &HeldError{Resource: r.Name(), HostID: int(q.owner.Host), Generation: q.owner.Generation}
}

// blocks reports whether t would have to wait for a holder.
func (l *line) blocks(t *turn) bool {
	if h := l.hold; h != nil && h.resource == t.resource && (h.stage == exclusive || h.stage != releasing && !t.shared) {
		return true
	}
	for _, o := range l.turns {
		if o == t {
			break
		}
		if o.resource == t.resource && o.patient && (!o.shared || !t.shared || o.blocked) {
			return true
		}
	}
	return false
}

// update changes the line of r's area under q.mu, and tells those whom that concerns.
func (q *queues) update(r Resource, change func(*line)) {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[r.place()]
	if l == nil {
		if l = new(line); len(q.lines) == 0 {
			q.empty = make(chan struct{})
		}
		q.lines[r.place()] = l
	}
	change(l)
	for i, t := range l.turns {
		if !t.patient && t.err == nil && l.blocks(t) {
			t.err = q.held(t.resource)
		}
		if i == 0 || t.err != nil {
			t.called.Ring()
		}
	}
	if l.hold == nil && len(l.turns) == 0 {
		if delete(q.lines, r.place()); len(q.lines) == 0 {
			close(q.empty)
		}
	}
}

// enter puts t in line, and reports whether it has to wait for a holder there.
func (q *queues) enter(t *turn) (blocked bool) {
	q.update(t.resource, func(l *line) {
		blocked, l.turns = l.blocks(t), append(l.turns, t)
	})
	return blocked
}

// await returns once t is first in line, and the host holds nothing there or
// has a shared hold that t could join.
func (q *queues) await(ctx context.Context, t *turn) (local *hold, err error) {
	for {
		t.called.Take()
		q.mu.Lock()
		l := q.lines[t.resource.place()]
		h, err := l.hold, cmp.Or(t.err, context.Cause(q.host), context.Cause(ctx))
		ready := l.turns[0] == t && (h == nil || t.shared && h.stage == shared && h.resource == t.resource)
		q.mu.Unlock()
		if ready || err != nil {
			return h, err
		}
		q.env.Wait(env.Forever, t.called.C(), ctx.Done(), q.host.Done())
	}
}

// block sends away the tries behind t, which waits for another host.
func (q *queues) block(t *turn) { q.update(t.resource, func(*line) { t.blocked = true }) }

// leave takes t out of line, if it is still there.
func (q *queues) leave(t *turn) { q.update(t.resource, func(l *line) { l.remove(t) }) }

func (l *line) remove(t *turn) {
	l.turns = slices.DeleteFunc(l.turns, func(o *turn) bool { return o == t })
}

// withLookout lends fn, which runs for the first in line, the lookout of r's area.
func (q *queues) withLookout(r Resource, fn func(*queue.Tracker) error) error {
	q.mu.Lock()
	lookout := cmp.Or(q.lookouts[r.place()], new(queue.Tracker))
	q.mu.Unlock()
	err := fn(lookout)
	q.mu.Lock()
	defer q.mu.Unlock()
	if q.lookouts[r.place()] = lookout; lookout.Idle() {
		delete(q.lookouts, r.place())
	}
	return err
}

// reused reports whether r's area is in use here under another name.
func (q *queues) reused(r Resource) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	l := q.lines[r.place()]
	return l != nil && (l.hold != nil && l.hold.resource != r || slices.ContainsFunc(l.turns, func(t *turn) bool { return t.resource != r }))
}

// trouble gives the error to the tries that wait for r's area or, with everyone, to all.
func (q *queues) trouble(r Resource, err error, everyone bool) {
	q.update(r, func(l *line) {
		for _, t := range l.turns {
			if everyone || !t.patient {
				t.err = err
			}
		}
	})
}

// holds lists, under q.mu, the holds that callers have, by name.
func (q *queues) holds() []*hold {
	var holds []*hold
	for _, l := range q.lines {
		if h := l.hold; h != nil && h.stage != releasing && !h.brief {
			holds = append(holds, h)
		}
	}
	slices.SortFunc(holds, func(a, b *hold) int {
		return cmp.Or(cmp.Compare(a.resource.name, b.resource.name), cmp.Compare(a.resource.place().Offset, b.resource.place().Offset))
	})
	return holds
}

// unlessHeld runs fn, with no grant possible meanwhile, if no caller holds a lease.
func (q *queues) unlessHeld(fn func()) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if holds := q.holds(); len(holds) > 0 {
		return q.held(holds[0].resource)
	}
	fn()
	return nil
}

// awaitEmpty waits for every caller and hold to go. The host must have ended.
func (q *queues) awaitEmpty(ctx context.Context) error {
	q.mu.Lock()
	empty := q.empty
	q.mu.Unlock()
	q.env.Wait(env.Forever, empty, ctx.Done())
	return context.Cause(ctx)
}
