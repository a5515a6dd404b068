package store

import (
	"sync"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

// readAt stands for the outcome of a read that began then.
type readAt struct{ time.Time }

func (readAt) Error() string { return "a read" }

// One that had begun before could miss a wipe that the caller's blocks were read after.
func TestScansShareOnlyAReadOfTheHeadThatBeginsAfterThem(t *testing.T) {
	for _, tc := range []struct{ callers, mostReads int32 }{{loneHeads + 1, loneHeads + 1}, {100, 3 * (loneHeads + 2)}} {
		synctest.Test(t, func(t *testing.T) {
			const readTime = 35 * time.Millisecond
			var share headShare
			var reads atomic.Int32
			var wg sync.WaitGroup
			for range tc.callers {
				time.Sleep(time.Millisecond)
				wg.Go(func() {
					called := time.Now()
					got := share.do(env.Real{}, func() error {
						reads.Add(1)
						defer time.Sleep(readTime)
						return readAt{time.Now()}
					}).(readAt)
					if late := got.Sub(called); late < 0 || late > readTime || late > 0 && tc.callers == tc.mostReads {
						t.Errorf("one of %d callers got a read that began %v after its call", tc.callers, late)
					}
				})
			}
			if wg.Wait(); reads.Load() > tc.mostReads {
				t.Errorf("%d callers made %d reads", tc.callers, reads.Load())
			}
		})
	}
}
