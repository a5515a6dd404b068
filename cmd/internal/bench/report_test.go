package bench

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"
)

type samples []time.Duration

// percentile is by nearest rank, so of fewer than 100 samples p99 is the worst.
func (s samples) percentile(p int) time.Duration {
	return slices.Sorted(slices.Values(s))[(len(s)*p+99)/100-1]
}

func (s samples) median() time.Duration { return s.percentile(50) }
func (s samples) p99() time.Duration    { return s.percentile(99) }

// report is the results of one row.
type report struct {
	name, title string
	timeLines   []string
	figureLines []string
	met         int
	missed      []string
	chart       chart
}

// times adds a line, and by default a bar for its median.
func (r *report) times(name string, s samples) {
	r.timeLines = append(r.timeLines, fmt.Sprintf("  %-44s %9s %9s %7d", name, digits(milliseconds(s.median())), digits(milliseconds(s.p99())), len(s)))
	r.chart.unit = "median ms, less is better"
	r.chart.bars = append(r.chart.bars, bar{name, milliseconds(s.median())})
}

// figure adds a number that has no target.
func (r *report) figure(name string, value float64) { r.line(name, digits(value), "") }

func (r *report) atLeast(name string, value, target float64) {
	r.judge(name, value, fmt.Sprint("≥ ", target), value >= target)
}

func (r *report) atMost(name string, value, target float64) {
	r.judge(name, value, fmt.Sprint("≤ ", target), value <= target)
}

func (r *report) unmeasured(name, why string) {
	r.line(name, "-", "not measured: "+why)
	r.missed = append(r.missed, fmt.Sprintf("%s: %s was not measured", r.name, name))
}

func (r *report) judge(name string, value float64, target string, met bool) {
	verdict := "met"
	if met {
		r.met++
	} else {
		verdict = "MISSED"
		r.missed = append(r.missed, fmt.Sprintf("%s: %s is %s, not %s", r.name, name, digits(value), target))
	}
	r.line(name, digits(value), fmt.Sprintf("target %-6s %s", target, verdict))
}

func (r *report) line(name, value, remark string) {
	r.figureLines = append(r.figureLines, strings.TrimRight(fmt.Sprintf("  %-44s %9s   %s", name, value, remark), " "))
}

func (r *report) String() string {
	var lines []string
	if len(r.timeLines) > 0 {
		lines = append(lines, fmt.Sprintf("  %-44s %9s %9s %7s", "", "median ms", "p99 ms", "samples"))
	}
	return strings.Join(slices.Concat(lines, r.timeLines, r.figureLines), "\n") + "\n"
}

func summary(reports []*report) string {
	met, missed := 0, []string{}
	for _, r := range reports {
		met, missed = met+r.met, append(missed, r.missed...)
	}
	return strings.Join(append([]string{fmt.Sprintf("%d of %d targets met", met, met+len(missed))}, missed...), "\n  ") + "\n"
}

func milliseconds(d time.Duration) float64 { return d.Seconds() * 1000 }

// digits shows three significant digits, or the whole number.
func digits(value float64) string {
	if math.Abs(value) >= 100 {
		return strconv.FormatFloat(value, 'f', 0, 64)
	}
	return strconv.FormatFloat(value, 'g', 3, 64)
}

func TestPercentilesAreByNearestRank(t *testing.T) {
	for count, want := range map[int][2]time.Duration{1: {1, 1}, 3: {2, 3}, 99: {50, 99}, 100: {50, 99}, 300: {150, 297}} {
		var s samples
		for i := range count {
			s = append(s, time.Duration(count-i))
		}
		if got := [2]time.Duration{s.median(), s.p99()}; got != want {
			t.Errorf("of 1 to %d: got %d, want %d", count, got, want)
		}
	}
}

func TestOnlyTargetsThatWereMeasuredAndReachedAreMet(t *testing.T) {
	r := &report{name: "row"}
	r.atLeast("a", 8, 8)
	r.atLeast("b", 7.99, 8)
	r.atMost("c", 1.3, 1.3)
	r.atMost("d", 1.31, 1.3)
	r.atMost("e", math.NaN(), 1.3)
	r.unmeasured("f", "no reason")
	r.figure("g", 1)
	const want = "2 of 6 targets met\n  row: b is 7.99, not ≥ 8\n  row: d is 1.31, not ≤ 1.3\n  row: e is NaN, not ≤ 1.3\n  row: f was not measured\n"
	if got := summary([]*report{r}); got != want {
		t.Errorf("got\n%s", got)
	}
}
