package daemon

import (
	"context"
	"os"
	"runtime"
	"runtime/debug"
	"runtime/metrics"
	"time"
)

const (
	fitTick = 50 * time.Millisecond
	// busyProcs is how many processors the runtime gets while much I/O is under way.
	busyProcs  = 16
	busyTicks  = 10 // for which they stay after that
	busyQueued = 8  // goroutines in a system call or waiting to run
	// garbage is about how much may pile up between collections.
	garbage = 8 << 20
)

// FitRuntime fits Go's settings to the load, until ctx ends.
func FitRuntime(ctx context.Context) {
	for all, tick := fitters(), time.Tick(fitTick); ctx.Err() == nil; <-tick {
		for _, fit := range all {
			fit()
		}
	}
}

// fitters leaves alone what the user has set.
func fitters() (all []func()) {
	if os.Getenv("GOMAXPROCS") == "" {
		all = append(all, procsFitter())
	}
	if os.Getenv("GOGC") == "" {
		all = append(all, heapFitter())
	}
	return all
}

// procsFitter raises GOMAXPROCS while many leases are being taken at once. A goroutine
// that waits for the disk keeps its processor for a while, so with few of those the disk
// stands idle. With many, a lone caller is slower.
func procsFitter() func() {
	usual, left := runtime.GOMAXPROCS(0), 0
	queued := sumOf("/sched/goroutines/runnable:goroutines", "/sched/goroutines/not-in-go:goroutines")
	return func() {
		procs := usual
		if left = max(left-1, 0); queued() >= busyQueued {
			left = busyTicks
		}
		if left > 0 {
			procs = max(usual, busyProcs)
		}
		if procs != runtime.GOMAXPROCS(0) {
			runtime.GOMAXPROCS(procs)
		}
	}
}

// heapFitter has a small heap collected less often than Go would, and a large one more
// often. The daemon's memory is locked, so it never gives a peak back.
func heapFitter() func() {
	live, last := sumOf("/gc/heap/live:bytes", "/gc/scan/stack:bytes"), 0
	return func() {
		percent := 200 // or one of few others, since each change stops the world
		for size := live(); percent > 25 && size*uint64(percent)/100 > garbage; {
			percent /= 2
		}
		if percent != last {
			debug.SetGCPercent(percent)
			last = percent
		}
	}
}

// sumOf returns a reader of two of the runtime's metrics.
func sumOf(a, b string) func() uint64 {
	samples := []metrics.Sample{{Name: a}, {Name: b}}
	return func() uint64 {
		metrics.Read(samples)
		return samples[0].Value.Uint64() + samples[1].Value.Uint64()
	}
}
