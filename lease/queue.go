package lease

import (
	"context"
	"slices"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
)

// queues lines up this host's callers, in order of arrival, for each area: the
// host has one dblock there, so only the first in line may touch the disk.
type queues struct {
	env   env.Env
	host  context.Context
	owner ondisk.Owner

	mu    sync.Mutex
	lines map[paxos.Disk][]*turn
	empty chan struct{} // closed while there is no line
}

type stage int

const (
	asking stage = iota
	holding
	releasing
)

// turn is one caller's place in a line.
type turn struct {
	resource Resource
	patient  bool // it waits for holders
	brief    bool // the engine's own hold, which ends by itself
	unlisted bool // the resource has no entry in the index, or none yet
	stage    stage

	called chan struct{} // closed when it is first, or sent away
	err    error         // why it was sent away
	pause  time.Duration // to let other hosts in before it starts
}

// blocks reports whether a try behind t would have to wait for a holder.
func (t *turn) blocks() bool { return t.stage == holding || t.stage == asking && t.patient }

func newQueues(e env.Env, host context.Context, owner ondisk.Owner) *queues {
	q := &queues{env: e, host: host, owner: owner, lines: map[paxos.Disk][]*turn{}, empty: make(chan struct{})}
	close(q.empty)
	return q
}

func (q *queues) held(r Resource) *HeldError {
	return &HeldError{Resource: r.Name(), HostID: int(q.owner.Host), Generation: q.owner.Generation}
}

// enter returns once t is first in line. It calls waiting if that takes a holder.
func (q *queues) enter(ctx context.Context, t *turn, waiting func()) error {
	blocked, err := q.add(t)
	if err != nil {
		return err
	}
	if blocked {
		waiting()
	}
	select {
	case <-t.called:
	default:
		q.env.Wait(env.Forever, t.called, ctx.Done(), q.host.Done())
	}
	q.mu.Lock()
	defer q.mu.Unlock()
	for _, err := range []error{t.err, context.Cause(q.host), context.Cause(ctx)} {
		if err != nil {
			q.remove(t, 0)
			return err
		}
	}
	return nil
}

func (q *queues) add(t *turn) (blocked bool, err error) {
	q.mu.Lock()
	defer q.mu.Unlock()
	line := q.lines[t.resource.place()]
	blocked = slices.ContainsFunc(line, func(o *turn) bool { return o.resource == t.resource && o.blocks() })
	if err := context.Cause(q.host); err != nil {
		return blocked, err
	}
	if blocked && !t.patient {
		return blocked, q.held(t.resource)
	}
	t.called = make(chan struct{})
	if len(line) == 0 {
		close(t.called)
	}
	if len(q.lines) == 0 {
		q.empty = make(chan struct{})
	}
	q.lines[t.resource.place()] = append(line, t)
	return blocked, nil
}

// reused reports whether someone is in line for r's area under another name.
func (q *queues) reused(r Resource) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return slices.ContainsFunc(q.lines[r.place()], func(t *turn) bool { return t.resource != r })
}

// hold makes t the holder, unless the host is on its way out.
func (q *queues) hold(t *turn) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	if err := context.Cause(q.host); err != nil {
		return err
	}
	t.stage = holding
	q.dismiss(t, q.held(t.resource), false)
	return nil
}

// release makes tries wait for t, which is about to go, instead of failing.
func (q *queues) release(t *turn) {
	q.mu.Lock()
	defer q.mu.Unlock()
	t.stage = releasing
}

// trouble gives the error to the tries behind t or, with everyone, to all.
func (q *queues) trouble(t *turn, err error, everyone bool) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.dismiss(t, err, everyone)
}

func (q *queues) dismiss(first *turn, err error, everyone bool) {
	place := first.resource.place()
	q.lines[place] = slices.DeleteFunc(q.lines[place], func(t *turn) bool {
		if t == first || t.patient && !everyone {
			return false
		}
		t.err = err
		close(t.called)
		return true
	})
}

// leave takes t out of line. The next caller starts after the pause.
func (q *queues) leave(t *turn, pause time.Duration) {
	q.mu.Lock()
	defer q.mu.Unlock()
	q.remove(t, pause)
}

func (q *queues) remove(t *turn, pause time.Duration) {
	place := t.resource.place()
	i := slices.Index(q.lines[place], t)
	if i < 0 {
		return
	}
	line := slices.Delete(q.lines[place], i, i+1)
	if len(line) == 0 {
		if delete(q.lines, place); len(q.lines) == 0 {
			close(q.empty)
		}
		return
	}
	q.lines[place] = line
	if i == 0 {
		line[0].pause = pause
		close(line[0].called)
	}
}

// unlessHeld runs fn, with no grant possible meanwhile, if no caller holds a lease.
func (q *queues) unlessHeld(fn func()) error {
	q.mu.Lock()
	defer q.mu.Unlock()
	var held []string
	for _, line := range q.lines {
		if t := line[0]; t.stage == holding && !t.brief {
			held = append(held, t.resource.name)
		}
	}
	if len(held) > 0 {
		return q.held(Resource{name: slices.Min(held)})
	}
	fn()
	return nil
}

// awaitEmpty waits for every caller to go. The host must have ended.
func (q *queues) awaitEmpty(ctx context.Context) error {
	q.mu.Lock()
	empty := q.empty
	q.mu.Unlock()
	q.env.Wait(env.Forever, empty, ctx.Done())
	return context.Cause(ctx)
}
