package area

import (
	"errors"
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

var midnight = time.Date(2026, 1, 5, 0, 0, 0, 0, time.UTC)

// countRuns makes calls at those times, in that order.
func countRuns(t *testing.T, last *layout.Run, period time.Duration, calls ...time.Time) (runs int) {
	for _, now := range calls {
		if next, err := NextRun(*last, now, period, false); err == nil {
			*last, runs = next, runs+1
		} else if !errors.Is(err, errs.ErrNotDue) {
			t.Fatal(err)
		}
	}
	return runs
}

func TestATimerOnEveryHostGivesOneRunWhateverItsPhase(t *testing.T) {
	r := rand.New(rand.NewPCG(1, 2))
	for _, period := range []time.Duration{time.Minute, time.Hour, 24 * time.Hour} {
		for phase := -80 * time.Second; phase < 80*time.Second; phase += 500 * time.Millisecond {
			var last layout.Run
			for i := range 50 {
				var calls []time.Time
				for range 1 + r.IntN(4) { // hosts whose clocks are up to 7 s apart
					calls = append(calls, midnight.Add(time.Duration(i)*period+phase+time.Duration(r.Int64N(7e9))))
				}
				if runs := countRuns(t, &last, period, calls...); runs != 1 {
					t.Fatalf("period %v, phase %v: %d runs of %v", period, phase, runs, calls)
				}
			}
		}
	}
}

func TestCallsAllTheTimeGiveOneRunInEachPeriod(t *testing.T) {
	var last layout.Run
	var calls []time.Time
	for i := range 100 * 3600 {
		calls = append(calls, midnight.Add(time.Duration(i)*time.Second-30*time.Minute))
	}
	if runs := countRuns(t, &last, time.Hour, calls...); runs != 101 {
		t.Errorf("%d runs in parts of 101 hours", runs)
	}
}

func TestARunThatIsEarlyOrLateCountsForItsOwnPeriod(t *testing.T) {
	var last layout.Run
	var runs []int
	for _, after := range []time.Duration{-2 * time.Second, 9 * time.Hour, 47 * time.Hour, 48 * time.Hour, 71 * time.Hour} {
		runs = append(runs, countRuns(t, &last, 24*time.Hour, midnight.Add(after)))
	}
	if !slices.Equal(runs, []int{1, 0, 1, 1, 0}) {
		t.Errorf("runs: %v", runs)
	}
	if _, err := NextRun(last, midnight, 24*time.Hour, true); !errors.Is(err, errs.ErrInvalid) {
		t.Errorf("two days before the last run: %v", err)
	}
}
