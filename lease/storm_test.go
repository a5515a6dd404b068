package lease

import (
	"flag"
	"fmt"
	"io"
	"os"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

// A storm is one random run of the whole engine: a plan drawn from the seed
// (storm_plan_test.go), hosts that work (storm_work_test.go) while their storage
// and machines fail (storm_faults_test.go), and a referee (storm_referee_test.go).
// scripts/simulate runs them.

var (
	stormSeeds  = flag.Uint64("seeds", 40, "how many storms TestStorms runs")
	stormFirst  = flag.Uint64("first", 0, "the seed of the first storm")
	stormFormat = flag.String("format", Sanlock, "the format that TestStorms runs on")
	stormTrace  = flag.Bool("trace", false, "print each storm's whole trace")
)

const (
	// traceTail is how much of a violation's trace is shown unasked.
	traceTail = 120
	// replayEvery says which storms are run twice, to see that they repeat.
	replayEvery = 50
	// traceEvery says which of those are traced the second time, which is slow and must change nothing.
	traceEvery = 10 * replayEvery
)

type totals struct {
	seeds, steps, grants, faults, violations int
	happened                                 map[string]int // in how many storms
}

func (t *totals) add(one totals) {
	t.seeds, t.steps, t.grants, t.faults, t.violations = t.seeds+1, t.steps+one.steps, t.grants+one.grants, t.faults+one.faults, t.violations+one.violations
	for what, n := range one.happened {
		t.happened[what] += n
	}
}

func (t totals) String() string {
	return fmt.Sprintf("seeds %d steps %d grants %d faults %d violations %d", t.seeds, t.steps, t.grants, t.faults, t.violations)
}

type storm struct {
	plan
	totals
	referee
	world *sim.World
	disks []*sim.Disk // the lockspace's, then those of the mirrored resource
	trace io.Writer   // nil unless someone will read it

	actionsLeft      int
	lateAt           time.Duration // when the latest write that timed out lands
	busyAt           time.Duration // when the slots or the index were last touched
	copied, restored bool
	extraRounds      int
	calm             bool          // no new fault begins
	quietAt          time.Duration // when the last fault is over
	unfinished       int           // machines that have yet to get their last leases
	finished         chan struct{}
}

func runStorm(seed uint64, trace io.Writer) (*storm, error) {
	s := &storm{world: sim.NewWorld(seed), trace: trace, finished: make(chan struct{})}
	s.plan = drawPlan(s.world.Rand)
	s.log("", s.plan.String())
	s.happened = map[string]int{onDisks(max(1, s.mirrors)): 1}
	s.disks = s.newDisks(s.world)
	s.watchDisks()
	s.actionsLeft = s.actions
	err := s.world.Run(2*time.Hour, func(main *sim.Host) {
		for i := range s.machines {
			s.machines[i].kernel = s.world.NewMachine()
			if s.boot(&s.machines[i], false); !s.machines[i].idles {
				s.unfinished++
			}
		}
		s.world.After(stormLimit, s.calmDown)
		main.Await(s.finished)
		s.judgeTries()
	})
	if s.seeds, s.steps = 1, s.world.Steps; err != nil {
		s.violations = 1
	}
	return s, err
}

// calmDown stops the faults, and starts the clock on the promise of progress.
func (s *storm) calmDown() {
	if s.calm {
		return
	}
	s.calm = true
	s.log("", "no more faults")
	if !s.faultless() {
		s.world.After(max(0, s.quietAt-s.world.Now()), s.startAdmin)
	}
	s.world.After(max(0, s.quietAt-s.world.Now())+s.progressBound(), func() {
		if s.twins {
			close(s.finished) // the holds of the first look alive for as long as the second is
			return
		}
		s.violate("progress", fmt.Sprintf("%d hosts still wait %v after the last fault", s.unfinished, s.progressBound()))
	})
}

func (s *storm) log(who, what string) {
	if s.trace != nil {
		fmt.Fprintf(s.trace, "%11.6f %-6s %s\n", s.world.Now().Seconds(), who, what)
	}
}

// runIn returns the totals and the digest of one storm in a format.
func runIn(format string, seed uint64, trace io.Writer) (totals, uint64, error) {
	if format == Native {
		g, err := runNativeStorm(seed, trace)
		return g.totals, g.world.Digest(), err
	}
	s, err := runStorm(seed, trace)
	return s.totals, s.world.Digest(), err
}

// tryStorm runs one storm, and returns a report if it fails.
func tryStorm(format string, seed uint64) (totals, string) {
	var trace io.Writer
	if *stormTrace {
		trace = os.Stdout
	}
	s, digest, err := runIn(format, seed, trace)
	if err == nil && seed%replayEvery != 0 {
		return s, ""
	}
	var text strings.Builder
	if trace = nil; err != nil || seed%traceEvery == 0 {
		trace = &text
	}
	again, digestAgain, errAgain := runIn(format, seed, trace)
	if digestAgain != digest {
		s.violations, err = 1, fmt.Errorf("replay: one run ended with %v after %d steps, and the next with %v after %d", err, s.steps, errAgain, again.steps)
	}
	if err == nil {
		return s, ""
	}
	if *onlyScenario != "" {
		format += " --scenario " + *onlyScenario
	}
	if trace == nil {
		_, _, _ = runIn(format, seed, &text) // only for its trace
	}
	lines := strings.SplitAfter(text.String(), "\n")
	return s, fmt.Sprintf("%s...\n%sseed %d: %v\nreplay it with: scripts/simulate --format %s --seeds 1 --first %d --trace\n",
		lines[0], strings.Join(lines[max(1, len(lines)-traceTail):], ""), seed, err, format, seed)
}

// TestStorms stops at the first violation, and reports the one with the lowest seed.
func TestStorms(t *testing.T) {
	var (
		next    atomic.Uint64
		workers sync.WaitGroup
		mu      sync.Mutex
		sum     = totals{happened: map[string]int{}}
		report  string
		lowest  uint64
	)
	for range runtime.GOMAXPROCS(0) {
		workers.Go(func() {
			for i := next.Add(1) - 1; i < *stormSeeds; i = next.Add(1) - 1 {
				one, failure := tryStorm(*stormFormat, *stormFirst+i)
				mu.Lock()
				sum.add(one)
				if failure != "" && (report == "" || i < lowest) {
					report, lowest = failure, i
					next.Store(*stormSeeds)
				}
				mu.Unlock()
			}
		})
		if *stormTrace {
			break
		}
	}
	workers.Wait()
	if *onlyScenario == "" && report == "" && sum.seeds >= enoughSeeds {
		if never := reportCounts(*stormFormat, sum.happened); never != nil {
			t.Errorf("no storm had %q", never)
		}
	}
	fmt.Printf("%s%v\n", report, sum)
	if report != "" || sum.grants < sum.seeds {
		t.Fail()
	}
}

func TestDifferentSeedsGiveDifferentStorms(t *testing.T) {
	a, _ := runStorm(1, nil)
	b, _ := runStorm(2, nil)
	if a.world.Digest() == b.world.Digest() {
		t.Error("the digest does not tell two runs apart, so it cannot show that one repeats")
	}
}
