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

// A gale is a storm on the native format. It is short and its faults are dense, so that
// very many can be run. Its files divide the jobs as a storm's do, and one has the admin.
type gale struct {
	galePlan
	totals
	ledger
	weather
	world *sim.World
	rand  *rand.Rand
	trace io.Writer // nil unless someone will read it

	disks   []*sim.Disk // by the number in their paths
	places  []int       // which of those the lockspace has
	boxes   []*box
	daemons []*daemon // that run

	encores    int
	calm       bool // no new fault begins
	sweeping   bool // an admin clears up
	unfinished int  // machines and admins
	finished   chan struct{}
}

const (
	// galeLimit ends the faults if the work has not.
	galeLimit = 20 * time.Second
	// galeBound is how long after the last fault every host must have had every lease.
	galeBound = 3 * time.Minute
)

func newGale(seed uint64, trace io.Writer, draw func(*rand.Rand) galePlan) *gale {
	g := &gale{world: sim.NewWorld(seed), trace: trace, finished: make(chan struct{})}
	g.world.Coarse, g.rand = true, g.world.Rand
	g.galePlan, g.ledger, g.linkBy = draw(g.rand), newLedger(), map[*sim.Device]*link{}
	g.say("").Printf("%v %+v", g.climate, g.galePlan)
	for i, image := range g.images() {
		g.addDisk(image)
		g.places = append(g.places, i)
	}
	g.chooseWeak()
	return g
}

func runGale(seed uint64, trace io.Writer) (*gale, error) {
	g := newGale(seed, trace, drawGalePlan)
	return g, g.run(func(main *sim.Host) {
		for range g.machines {
			g.unfinished++
			g.start(g.addBox(), oneOf(g.rand, 0, 0, g.world.UpTo(5*time.Millisecond)))
		}
		if g.replaces {
			g.world.After(g.world.UpTo(20*time.Millisecond), g.startReplacing)
		} else if g.climate >= stale {
			g.restoreLater(main)
		}
		g.world.After(galeLimit, g.calmDown)
		main.Await(g.finished)
	})
}

func (g *gale) run(main func(*sim.Host)) (err error) {
	defer func() {
		if r := recover(); r != nil {
			err = fmt.Errorf("panic: %v", r)
		}
		if g.seeds, g.steps = 1, g.world.Steps; err != nil {
			g.violations = 1
		}
	}()
	return g.world.Run(time.Hour, main)
}

func (g *gale) addDisk(image sim.Image) int {
	disk := g.world.NewDisk(g.SectorSize, g.Size(), image)
	disk.Landed, g.disks = g.landed, append(g.disks, disk)
	return len(g.disks) - 1
}

func (g *gale) addBox() *box {
	b := &box{number: len(g.boxes) + 1, kernel: g.world.NewMachine(), timeouts: delta.ForTTL(galeTTL), vouches: g.rand.IntN(3) != 0}
	if g.climate == cloned && b.number == 2 {
		b.kernel = g.boxes[0].kernel.Clone()
	}
	if g.rand.IntN(12) == 0 {
		b.timeouts = delta.ForTTL(oneOf(g.rand, 3*time.Second, 3*time.Second, 15*time.Second))
	}
	b.drift = int64(oneOf(g.rand, 0, maxDrift, -maxDrift))
	if g.climate != restored { // after which tokens rise only if the clocks are sane
		b.skew = oneOf(g.rand, 0, 0, time.Millisecond, -time.Hour, time.Hour, -100*365*24*time.Hour, 100*365*24*time.Hour)
	}
	g.boxes = append(g.boxes, b)
	return b
}

// calmDown stops the faults, and starts the clock on the promise of progress.
func (g *gale) calmDown() {
	if g.calm {
		return
	}
	g.calm = true
	g.say("").Printf("no more faults")
	g.releaseHeld(func(*heldWrite) bool { return true })
	quiet := max(0, g.quietAt-g.world.Now())
	if !g.gentle() && g.rand.IntN(20) == 0 || g.ruined && g.rand.IntN(4) == 0 {
		g.sweep(quiet)
	} else {
		g.world.After(quiet+5*galeTTL, func() { g.sweep(0) })
	}
	g.world.After(quiet+galeBound, func() {
		g.violate("progress", fmt.Sprintf("%d still wait %v after the last fault", g.unfinished, galeBound))
	})
}

func (g *gale) finish() {
	if g.unfinished--; g.unfinished == 0 {
		close(g.finished)
	}
}

var unread = log.New(io.Discard, "", 0)

// say returns what writes a line of the trace, and formats nothing unless that is read.
func (g *gale) say(who string) *log.Logger {
	if g.trace == nil {
		return unread
	}
	return log.New(g.trace, fmt.Sprintf("%11.6f %-6s ", g.world.Now().Seconds(), who), 0)
}
