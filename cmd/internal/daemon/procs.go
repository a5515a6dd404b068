package daemon

import (
	"context"
	"runtime"
	"runtime/metrics"
	"time"
)

const (
	// busyProcs is how many processors the runtime gets while much I/O is under way.
	busyProcs  = 16
	procsTick  = 50 * time.Millisecond
	busyTicks  = 10 // for which they stay after that
	busyQueued = 8  // goroutines in a system call or waiting to run
)

// FitProcs raises GOMAXPROCS while many leases are being taken at once, until ctx
// ends. A goroutine that waits for the disk keeps its processor for a while, so
// with few of those the disk stands idle. With many, a lone caller is slower.
func FitProcs(ctx context.Context) {
	usual := runtime.GOMAXPROCS(0)
	if usual >= busyProcs {
		return
	}
	samples := []metrics.Sample{{Name: "/sched/goroutines/runnable:goroutines"}, {Name: "/sched/goroutines/not-in-go:goroutines"}}
	tick := time.Tick(procsTick)
	for left := 0; ctx.Err() == nil; <-tick {
		metrics.Read(samples)
		procs := usual
		if left = max(left-1, 0); samples[0].Value.Uint64()+samples[1].Value.Uint64() >= busyQueued {
			left = busyTicks
		}
		if left > 0 {
			procs = busyProcs
		}
		if procs != runtime.GOMAXPROCS(0) {
			runtime.GOMAXPROCS(procs)
		}
	}
}
