package sim

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const (
	million     = 1_000_000
	uptimeLimit = time.Hour
)

// Host is one process on a machine, until it crashes. It implements env.Env.
type Host struct {
	// Drift is how much its clock runs fast, in parts per million. Set it before use.
	Drift int64
	// Skew is how far its time of day is ahead.
	Skew time.Duration

	world       *World
	on          *Machine
	boot        uint32
	namespace   uint64
	writing     int           // writes that have not returned
	stood       time.Duration // how long its clock stands still, up to resumeAt
	resumeAt    time.Duration
	uptime      time.Duration // at true time 0
	crashed     bool
	frozenUntil time.Duration
}

var _ env.Env = (*Host)(nil)

// NewHost returns a host on a machine of its own, whose clock agrees with no other's.
func (w *World) NewHost() *Host { return w.NewMachine().Start() }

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

// Pause is Freeze with the clock stopped, as for a virtual machine.
func (h *Host) Pause(d time.Duration) {
	h.resumeAt, h.stood = max(h.resumeAt, h.world.now)+d, h.stood+d
	h.frozenUntil = max(h.frozenUntil, h.resumeAt)
	for _, t := range h.world.tasks {
		if t.host == h && t.deadline != env.Forever {
			t.deadline += d
		}
	}
}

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
	ran := max(h.world.now, h.resumeAt) - h.stood
	return h.uptime + ran + ran*time.Duration(h.Drift)/million
}

// Wall is the true time, apart from Skew.
func (h *Host) Wall() time.Time { return time.Unix(1_800_000_000, 0).Add(h.world.now + h.Skew) }

func (h *Host) Random() uint64               { return h.world.Rand.Uint64() }
func (h *Host) Go(fn func()) <-chan struct{} { return h.world.spawn(h, fn) }

// Wait parks whichever task is running, so a test may call any host's engine.
func (h *Host) Wait(timeout time.Duration, wake ...<-chan struct{}) {
	if timeout != env.Forever {
		timeout = max(h.world.now, h.resumeAt) + h.TrueTime(timeout)
	}
	h.world.park(timeout, wake...)
}
