package sim

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const million = 1_000_000

// Host is one machine, from its boot to its crash. It implements env.Env.
type Host struct {
	// Drift is how much its clock runs fast, in parts per million. Set it before use.
	Drift int64

	world       *World
	uptime      time.Duration // at true time 0
	crashed     bool
	frozenUntil time.Duration
}

var _ env.Env = (*Host)(nil)

// NewHost returns a host whose clock agrees with no other's.
func (w *World) NewHost() *Host { return &Host{world: w, uptime: w.UpTo(time.Hour)} }

// Crash stops the host's tasks for good. Its writes in flight may still land.
func (h *Host) Crash() {
	w := h.world
	h.crashed = true
	w.tasks = slices.DeleteFunc(w.tasks, func(t *task) bool {
		if t.host == h {
			w.crashed = append(w.crashed, t)
		}
		return t.host == h
	})
}

// Freeze keeps the host's tasks from running for d. Its clock goes on.
func (h *Host) Freeze(d time.Duration) { h.frozenUntil = max(h.frozenUntil, h.world.now+d) }

// Sleep waits for d.
func (h *Host) Sleep(d time.Duration) { h.Wait(d) }

// Await waits for each task in turn.
func (h *Host) Await(tasks ...<-chan struct{}) {
	for _, done := range tasks {
		h.Wait(env.Forever, done)
	}
}

// TrueTime returns how long it takes for d to pass on the host's clock, rounded up.
func (h *Host) TrueTime(d time.Duration) time.Duration {
	if h.Drift == 0 {
		return d
	}
	return d - d*time.Duration(h.Drift)/time.Duration(million+h.Drift) + 2
}

func (h *Host) Now() time.Duration {
	return h.uptime + h.world.now + h.world.now*time.Duration(h.Drift)/million
}

func (h *Host) Random() uint64               { return h.world.Rand.Uint64() }
func (h *Host) Go(fn func()) <-chan struct{} { return h.world.spawn(h, fn) }

// Wait parks whichever task is running, so a test may call any host's engine.
func (h *Host) Wait(timeout time.Duration, wake ...<-chan struct{}) {
	if timeout != env.Forever {
		timeout = h.world.now + h.TrueTime(timeout)
	}
	h.world.park(timeout, wake...)
}
