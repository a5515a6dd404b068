package daemon

import (
	"runtime"
	"runtime/debug"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

func TestLargeHeapIsCollectedMoreOften(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(100))
	for _, tc := range []struct{ live, percent int }{{0, 200}, {garbage, 50}, {8 * garbage, 25}} {
		kept := make([]byte, tc.live)
		runtime.GC()
		heapFitter()()
		if got := debug.SetGCPercent(100); got != tc.percent {
			t.Errorf("with %d bytes live, the percentage is %d, want %d", tc.live, got, tc.percent)
		}
		runtime.KeepAlive(kept)
	}
}

func TestGOGCIsRespected(t *testing.T) {
	defer debug.SetGCPercent(debug.SetGCPercent(77))
	t.Setenv("GOGC", "77")
	t.Setenv("GOMAXPROCS", "1")
	for _, fit := range fitters() {
		fit()
	}
	if got := debug.SetGCPercent(77); got != 77 {
		t.Errorf("the percentage is %d", got)
	}
}

func TestProcessorsAreAddedOnlyWhileManyCallsWait(t *testing.T) {
	const usual = 2
	defer runtime.GOMAXPROCS(runtime.GOMAXPROCS(usual))
	var pipe [2]int
	if err := unix.Pipe2(pipe[:], unix.O_CLOEXEC); err != nil {
		t.Fatal(err)
	}
	defer unix.Close(pipe[0])
	fit := procsFitter()
	var readers sync.WaitGroup
	for range 2 * busyQueued {
		readers.Go(func() { _, _ = unix.Read(pipe[0], make([]byte, 1)) })
	}
	fit()
	busy := runtime.GOMAXPROCS(0)
	unix.Close(pipe[1])
	readers.Wait()
	for range 2 * busyTicks {
		fit()
	}
	if idle := runtime.GOMAXPROCS(0); busy != busyProcs || idle != usual {
		t.Errorf("%d processors when busy and %d after, want %d and %d", busy, idle, busyProcs, usual)
	}
}
