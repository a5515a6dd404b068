// Package sim runs the engine on simulated hosts and disks. One task runs at a
// time and time is virtual, so a seed decides the whole run.
package sim

import (
	"encoding/binary"
	"fmt"
	"iter"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

// World is a set of hosts on one clock.
type World struct {
	Rand *rand.Rand
	// Steps counts the times that a task has run or a sector has moved.
	Steps int
	// Coarse saves steps: a call is torn, or returns after its effect, only if its Fate says so.
	Coarse bool

	machines uint64

	now     time.Duration
	tasks   []*task
	crashed []*task
	idle    []*task
	events  []event // latest first
	current *task
	ready   []*task // reused by next
	failure error
	ended   bool
	digest  uint64
}

type task struct {
	host     *Host
	fn       func() // nil once it has returned
	done     chan struct{}
	resume   func() (struct{}, bool)
	stop     func()
	yield    func(struct{}) bool
	deadline time.Duration // or env.Forever
	wake     [3]<-chan struct{}
	wakes    int
}

// event is something that happens by itself, on no host. It must not wait.
type event struct {
	at time.Duration
	fn func()
}

// worldEnded unwinds the tasks that are left at the end of a run.
type worldEnded struct{}

// spinLimit is how many steps at one instant count as a loop that never waits.
const spinLimit = 100_000

// NewWorld returns an empty world.
func NewWorld(seed uint64) *World { return &World{Rand: rand.New(rand.NewPCG(seed, 0))} }

// Now is the true time, which no host knows.
func (w *World) Now() time.Duration { return w.now }

// Digest sums up when each step happened, and all that was written.
func (w *World) Digest() uint64 { return w.digest }

// UpTo returns a random time below d.
func (w *World) UpTo(d time.Duration) time.Duration { return time.Duration(w.Rand.Int64N(int64(d))) }

// Fail ends the run, after the present step, with the first error given.
func (w *World) Fail(err error) {
	if w.failure == nil && !w.ended {
		w.failure = err
	}
}

// After runs fn when d has passed.
func (w *World) After(d time.Duration, fn func()) {
	at, i := w.now+d, len(w.events)
	for i > 0 && w.events[i-1].at <= at {
		i--
	}
	w.events = slices.Insert(w.events, i, event{at, fn})
}

// Run runs main on a host of its own, and ends every task when main returns.
// It fails if that takes longer than limit, or if nothing can run.
func (w *World) Run(limit time.Duration, main func(*Host)) error {
	defer w.end()
	h := w.NewHost()
	done := h.Go(func() { main(h) })
	for spins := 0; !env.Closed(done) && w.failure == nil; spins++ {
		before := w.now
		if !w.step() || w.now > limit {
			return fmt.Errorf("still waiting at %v", w.now)
		}
		if w.now != before {
			spins = 0
		} else if spins > spinLimit {
			return fmt.Errorf("time stands still at %v", w.now)
		}
	}
	return w.failure
}

func (w *World) end() {
	w.ended = true
	for w.tasks = slices.Concat(w.tasks, w.crashed, w.idle); len(w.tasks) > 0; {
		w.current, w.tasks = w.tasks[0], w.tasks[1:]
		w.current.stop()
	}
}

func (w *World) step() bool {
	t, at := w.next()
	if last := len(w.events) - 1; last >= 0 && (t == nil || w.events[last].at <= at) {
		e := w.events[last]
		w.events, w.now = w.events[:last], e.at
		e.fn()
	} else if t == nil {
		return false
	} else {
		w.current, w.now = t, at
		if t.resume(); t.fn == nil {
			w.tasks, w.idle = slices.DeleteFunc(w.tasks, func(o *task) bool { return o == t }), append(w.idle, t)
		}
	}
	// Coroutines pass each other by without the scheduler, and can starve the collector.
	if w.Steps++; w.Steps%1024 == 0 {
		runtime.Gosched()
	}
	w.digest = mix(w.digest, uint64(w.now))
	return true
}

// next returns one of the tasks that can run first, and when.
func (w *World) next() (*task, time.Duration) {
	ready, first := w.ready[:0], time.Duration(0)
	for _, t := range w.tasks {
		at := t.deadline
		for _, c := range t.wake[:t.wakes] {
			if env.Closed(c) {
				at = w.now
			}
		}
		if at == env.Forever {
			continue
		}
		if at = max(at, w.now, t.host.frozenUntil); len(ready) == 0 || at < first {
			ready, first = append(ready[:0], t), at
		} else if at == first {
			ready = append(ready, t)
		}
	}
	switch w.ready = ready; len(ready) {
	case 0:
		return nil, 0
	case 1:
		return ready[0], first
	}
	return ready[w.Rand.IntN(len(ready))], first
}

// spawn reuses the coroutine of a task that has finished, whose stack has grown.
func (w *World) spawn(h *Host, fn func()) <-chan struct{} {
	var t *task
	if last := len(w.idle) - 1; last >= 0 {
		t, w.idle = w.idle[last], w.idle[:last]
	} else {
		t = new(task)
		t.resume, t.stop = coroutine(&t.yield, func() {
			for more := true; more; more = t.yield(struct{}{}) {
				t.fn()
				t.fn = nil
				close(t.done)
			}
		})
	}
	t.host, t.fn, t.done, t.deadline, t.wakes = h, fn, make(chan struct{}), w.now, 0
	if h.crashed {
		w.crashed = append(w.crashed, t)
	} else {
		w.tasks = append(w.tasks, t)
	}
	return t.done
}

// park stops the running task until the true time given, or a channel is closed.
func (w *World) park(until time.Duration, wake ...<-chan struct{}) {
	t := w.current
	t.deadline, t.wakes = until, copy(t.wake[:], wake)
	if t.wakes < len(wake) {
		panic("sim: too many channels")
	}
	if !t.yield(struct{}{}) {
		panic(worldEnded{})
	}
}

// coroutine returns fn, not yet begun. It is stopped by a worldEnded panic.
func coroutine(yield *func(struct{}) bool, fn func()) (resume func() (struct{}, bool), stop func()) {
	return iter.Pull(func(y func(struct{}) bool) {
		defer func() {
			if r := recover(); r != nil && r != (worldEnded{}) {
				panic(fmt.Sprintf("%v\n%s", r, debug.Stack()))
			}
		}()
		*yield = y
		fn()
	})
}

func mix(sum, v uint64) uint64 {
	sum = (sum ^ v) * 0x9e3779b97f4a7c15
	return sum ^ sum>>29
}

// sumOf digests a sector, whose records all lie in its first 512 bytes.
func sumOf(sector []byte) uint64 {
	var sum uint64
	for word := range slices.Chunk(sector[:min(len(sector), 512)], 8) {
		sum = mix(sum, binary.LittleEndian.Uint64(word))
	}
	return sum
}
