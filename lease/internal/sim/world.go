// Package sim runs the engine on simulated hosts and a simulated disk. One task
// runs at a time and time is virtual, so a seed decides the whole run.
package sim

import (
	"fmt"
	"iter"
	"math/rand/v2"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

// World is a set of hosts on one clock.
type World struct {
	Rand *rand.Rand

	now     time.Duration
	tasks   []*task
	current *task
}

type task struct {
	host     *Host
	resume   func() (struct{}, bool)
	stop     func()
	yield    func(struct{}) bool
	deadline time.Duration // or env.Forever
	wake     []<-chan struct{}
}

// worldEnded unwinds the tasks that are left at the end of a run.
type worldEnded struct{}

// NewWorld returns an empty world.
func NewWorld(seed uint64) *World { return &World{Rand: rand.New(rand.NewPCG(seed, 0))} }

// Now is the true time, which no host knows.
func (w *World) Now() time.Duration { return w.now }

// Run runs main on a host of its own, and ends every task when main returns.
// It fails if that takes longer than limit, or if nothing can run.
func (w *World) Run(limit time.Duration, main func(*Host)) error {
	defer func() {
		for len(w.tasks) > 0 {
			w.current = w.tasks[0]
			w.tasks = w.tasks[1:]
			w.current.stop()
		}
	}()
	h := w.NewHost()
	for done := h.Go(func() { main(h) }); !closed(done); {
		if w.current = w.next(); w.current == nil || w.now > limit {
			return fmt.Errorf("still waiting at %v", w.now)
		}
		if _, alive := w.current.resume(); !alive {
			w.tasks = slices.DeleteFunc(w.tasks, func(t *task) bool { return t == w.current })
		}
	}
	return nil
}

// next advances the clock to the first task that can run.
func (w *World) next() *task {
	var first *task
	var firstAt time.Duration
	for _, t := range w.tasks {
		at := t.deadline
		if slices.ContainsFunc(t.wake, closed) {
			at = w.now
		}
		if at == env.Forever || t.host.crashed {
			continue
		}
		if at = max(at, w.now, t.host.frozenUntil); first == nil || at < firstAt {
			first, firstAt = t, at
		}
	}
	w.now = max(w.now, firstAt)
	return first
}

func closed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// Host is one machine. It implements env.Env.
type Host struct {
	world       *World
	uptime      time.Duration // at true time 0
	crashed     bool
	frozenUntil time.Duration
}

var _ env.Env = (*Host)(nil)

// NewHost returns a host whose clock agrees with no other's.
func (w *World) NewHost() *Host {
	return &Host{world: w, uptime: time.Duration(w.Rand.Int64N(int64(time.Hour)))}
}

// Crash stops the host's tasks for good. Its writes in flight may still land.
func (h *Host) Crash() { h.crashed = true }

// Freeze keeps the host's tasks from running for d. Its clock goes on.
func (h *Host) Freeze(d time.Duration) { h.frozenUntil = h.world.now + d }

// Sleep waits for d.
func (h *Host) Sleep(d time.Duration) { h.Wait(d) }

// Await waits for each task in turn.
func (h *Host) Await(tasks ...<-chan struct{}) {
	for _, done := range tasks {
		h.Wait(env.Forever, done)
	}
}

func (h *Host) Now() time.Duration { return h.uptime + h.world.now }
func (h *Host) Random() uint64     { return h.world.Rand.Uint64() }

func (h *Host) Go(fn func()) <-chan struct{} {
	done := make(chan struct{})
	t := &task{host: h, deadline: h.world.now}
	t.resume, t.stop = iter.Pull(func(yield func(struct{}) bool) {
		defer func() {
			if r := recover(); r != nil && r != (worldEnded{}) {
				panic(r)
			}
		}()
		t.yield = yield
		fn()
		close(done)
	})
	h.world.tasks = append(h.world.tasks, t)
	return done
}

// Wait parks whichever task is running, so a test may call any host's engine.
func (h *Host) Wait(timeout time.Duration, wake ...<-chan struct{}) {
	t := h.world.current
	t.deadline, t.wake = timeout, wake
	if timeout != env.Forever {
		t.deadline += h.world.now
	}
	if !t.yield(struct{}{}) {
		panic(worldEnded{})
	}
}
