package fcntl

import (
	"math/rand/v2"
	"testing"
)

func TestRangesAgreeWithAMapOfBytes(t *testing.T) {
	const size, unlocked, exclusive, shared = 12, -1, 0, 1
	random := rand.New(rand.NewPCG(1, 2))
	var all ranges
	var want [size]int
	for i := range want {
		want[i] = unlocked
	}
	for step := range 5000 {
		a, b, m := random.Uint64N(size), random.Uint64N(size), random.IntN(3)-1
		r := Range{min(a, b), max(a, b)}
		if m == unlocked {
			all = all.without(r)
		} else {
			all = all.with(r, m == shared)
		}
		runs, got := 0, want
		for i := range got {
			if got[i] = unlocked; r.First <= uint64(i) && uint64(i) <= r.Last {
				want[i] = m
			}
			if want[i] != unlocked && (i == 0 || want[i-1] != want[i]) {
				runs++
			}
		}
		for _, l := range all {
			for i := l.First; i <= l.Last; i++ {
				got[i] = map[bool]int{false: exclusive, true: shared}[l.shared]
			}
		}
		if got != want || len(all) != runs {
			t.Fatalf("step %d: got %v, want %v in %d ranges", step, all, want, runs)
		}
	}
}
