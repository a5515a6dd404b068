package lease

import (
	"fmt"
	"io"
	"log"
	"math/rand/v2"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// nativeStorm is a storm on the native format. It is short and its faults are dense, so that
// very many can be run. Its files divide the jobs as those of sanlock's format do, and one has the admin.
type nativeStorm struct {
	nativePlan
	totals
	nativeReferee
	faultState
	world *sim.World
	rand  *rand.Rand
	trace io.Writer // nil unless someone will read it

	disks    []*sim.Disk // by the number in their paths
	places   []int       // which of those the lockspace has
	machines []*nativeMachine
	daemons  []*daemon // that run

	extraRounds int
	calm        bool // no new fault begins
	cleaningUp  bool // an admin clears up
	unfinished  int  // machines and admins
	finished    chan struct{}
}

const (
	// nativeFaultLimit ends the faults if the work has not.
	nativeFaultLimit = 20 * time.Second
	// nativeProgressBound is how long after the last fault every host must have had every lease.
	nativeProgressBound = 3 * time.Minute
)

func newNativeStorm(seed uint64, trace io.Writer, draw func(*rand.Rand) nativePlan) *nativeStorm {
	s := &nativeStorm{world: sim.NewWorld(seed), trace: trace, finished: make(chan struct{})}
	s.world.Coarse, s.rand = true, s.world.Rand
	s.nativePlan, s.nativeReferee, s.linkBy = draw(s.rand), newNativeReferee(), map[*sim.Device]*link{}
	s.say("").Printf("%v %+v", s.scenario, s.nativePlan)
	s.happened = map[string]int{s.scenario.String(): 1, onDisks(s.diskCount): 1}
	for i, image := range s.images() {
		s.addDisk(image)
		s.places = append(s.places, i)
	}
	s.chooseExpendable()
	return s
}

func runNativeStorm(seed uint64, trace io.Writer) (*nativeStorm, error) {
	s := newNativeStorm(seed, trace, drawNativePlan)
	return s, s.run(func(main *sim.Host) {
		for range s.machineCount {
			s.unfinished++
			s.start(s.addMachine(), oneOf(s.rand, 0, 0, s.world.UpTo(5*time.Millisecond)))
		}
		if s.replaces {
			s.replaceLater()
		} else if s.scenario.restores() {
			s.restoreLater(main)
		}
		s.world.After(nativeFaultLimit, s.calmDown)
		main.Await(s.finished)
	})
}

func (s *nativeStorm) run(main func(*sim.Host)) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
		if s.seeds, s.steps = 1, s.world.Steps; err != nil {
			s.violations = 1
		}
	}()
	return s.world.Run(time.Hour, main)
}

func (s *nativeStorm) addDisk(image sim.Image) int {
	disk := s.world.NewDisk(s.SectorSize, s.Size(), image)
	disk.Landed, s.disks = s.landed, append(s.disks, disk)
	return len(s.disks) - 1
}

func (s *nativeStorm) addMachine() *nativeMachine {
	b := &nativeMachine{number: len(s.machines) + 1, kernel: s.world.NewMachine(), timeouts: delta.ForTTL(stormTTL), stopsOrphans: s.rand.IntN(3) != 0}
	if s.scenario == cloned && b.number == 2 {
		b.kernel = s.machines[0].kernel.Clone()
	}
	if s.rand.IntN(12) == 0 {
		b.timeouts = delta.ForTTL(oneOf(s.rand, 3*time.Second, 3*time.Second, 15*time.Second))
	}
	b.drift = int64(oneOf(s.rand, 0, maxDrift, -maxDrift))
	if s.scenario != allRestored { // after which tokens rise only if the clocks are sane
		b.skew = oneOf(s.rand, 0, 0, time.Millisecond, -time.Hour, time.Hour, -100*365*24*time.Hour, 250*365*24*time.Hour)
	}
	s.machines = append(s.machines, b)
	return b
}

// calmDown stops the faults, and starts the clock on the promise of progress.
func (s *nativeStorm) calmDown() {
	if s.calm {
		return
	}
	s.calm = true
	s.say("").Printf("no more faults")
	s.releaseHeld(func(*heldWrite) bool { return true })
	quiet := max(0, s.quietAt-s.world.Now())
	if !s.scenario.mustSucceed() && s.rand.IntN(20) == 0 || s.diskLost && s.rand.IntN(4) == 0 {
		s.cleanUp(quiet)
	} else {
		s.world.After(quiet+5*stormTTL, func() { s.cleanUp(0) })
	}
	s.world.After(quiet+nativeProgressBound, func() {
		s.violate("progress", fmt.Sprintf("%d still wait %v after the last fault", s.unfinished, nativeProgressBound))
	})
}

func (s *nativeStorm) finish() {
	if s.unfinished--; s.unfinished == 0 {
		close(s.finished)
	}
}

var unread = log.New(io.Discard, "", 0)

// say returns what writes a line of the trace, and formats nothing unless that is read.
func (s *nativeStorm) say(who string) *log.Logger {
	if s.trace == nil {
		return unread
	}
	return log.New(s.trace, fmt.Sprintf("%11.6f %-6s ", s.world.Now().Seconds(), who), 0)
}
