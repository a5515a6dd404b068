// Package env is the engine's only source of time, randomness, goroutines and
// wake-ups, so that a simulator can replace them and replay a run from a seed.
package env

import (
	"context"
	"math/rand/v2"
	"slices"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// Forever is a timeout that never passes.
const Forever time.Duration = -1

// Env is one host's surroundings.
type Env interface {
	// Now is the time since some fixed instant. It counts suspension.
	Now() time.Duration
	// Wall is the time of day, which hosts need not agree on.
	Wall() time.Time
	// Random returns 64 bits that no other host shares.
	Random() uint64
	// Go runs fn concurrently, and closes the result when fn has returned.
	Go(fn func()) <-chan struct{}
	// Wait returns when the timeout has passed or one of at most three
	// channels is closed. Closing a channel is the only way to wake a task.
	Wait(timeout time.Duration, wake ...<-chan struct{})
	// Machine is not 0, stays the same over a reboot, and is no other machine's.
	Machine() uint64
	// Boot differs after a reboot, unless it is 0.
	Boot() uint32
	// Namespace differs from that of every other in which a name is reserved.
	Namespace() uint64
	// Reserve takes a name in the namespace until it is released, or the kernel
	// has finished with the process. It fails if the name is taken.
	Reserve(name string) (release func(), err error)
}

// Sleep waits for d, or returns the reason why ctx ended.
func Sleep(ctx context.Context, e Env, d time.Duration) error {
	e.Wait(max(d, 0), ctx.Done())
	return context.Cause(ctx)
}

// Jitter returns a random time between d/2 and d.
func Jitter(e Env, d time.Duration) time.Duration {
	return d/2 + time.Duration(e.Random()%uint64(d/2+1))
}

// Timestamp is the present as a record stores it. It is never 0, which means free.
func Timestamp(e Env) uint64 { return max(1, uint64(e.Now()/time.Second)) }

// Real is the machine.
type Real struct{}

func (Real) Now() time.Duration {
	var ts unix.Timespec
	// It never blocks and a grant asks some twenty times, so the scheduler is not told.
	if _, _, err := unix.RawSyscall(unix.SYS_CLOCK_GETTIME, unix.CLOCK_BOOTTIME, uintptr(unsafe.Pointer(&ts)), 0); err != 0 {
		panic("env: no CLOCK_BOOTTIME: " + err.Error())
	}
	return time.Duration(ts.Nano())
}

func (Real) Wall() time.Time { return time.Now() }

func (Real) Random() uint64 { return rand.Uint64() }

func (Real) Go(fn func()) <-chan struct{} {
	done := make(chan struct{})
	go func() {
		defer close(done)
		fn()
	}()
	return done
}

func (Real) Wait(timeout time.Duration, wake ...<-chan struct{}) {
	var c [3]<-chan struct{}
	if copy(c[:], wake) < len(wake) {
		panic("env: too many channels")
	}
	if timeout > 0 && timeout < napLimit && !slices.ContainsFunc(wake, Closed) && nap(timeout) {
		return
	}
	var expired <-chan time.Time
	if timeout != Forever {
		timer := time.NewTimer(timeout)
		defer timer.Stop()
		expired = timer.C
	}
	select {
	case <-expired:
	case <-c[0]:
	case <-c[1]:
	case <-c[2]:
	}
}

// napLimit is the longest that a wake-up can be put off.
const napLimit = 5 * time.Millisecond

// nappers limits the threads that naps take.
var nappers = make(chan struct{}, 16)

// nap sleeps in the kernel, unless too many do. An idle runtime rounds a timer up to
// a millisecond, which is a whole grant.
func nap(d time.Duration) bool {
	select {
	case nappers <- struct{}{}:
	default:
		return false
	}
	for ts := unix.NsecToTimespec(int64(d)); unix.Nanosleep(&ts, &ts) == unix.EINTR; {
	}
	<-nappers
	return true
}
