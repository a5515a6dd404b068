package lease

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native"
	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// scenario says which faults come together. Those that none combines are not promised to be survived.
type scenario int

const (
	// faultless has only slow calls. No call may fail, and no host.
	faultless scenario = iota
	// minorityFails has any trouble on a minority of the disks, and their replacement. No call may fail either.
	minorityFails
	// anythingFails has that too, and passing trouble on any disk, late writes, crashes, reboots and freezes.
	anythingFails
	// These three are anythingFails, with the work and the faults aimed at one part of the protocol.
	joinsFail
	commitsFail
	replacementFails
	// cloned is anythingFails with two machines alike, which docs/safety.md assumes away. Each takes the
	// other for rebooted, so it has no late write or freeze: those could outlast the 8T + W after a reboot.
	cloned
	// paused has pauses alone: for a pause with another fault docs/safety.md promises only the token.
	// Nor are values and directories checked, which a paused holder may change after its time.
	paused
	// These two have a restore alone. Only a process that has read a later heartbeat there can tell,
	// so the copy is a few renewals old, and nobody starts or leaves meanwhile.
	minorityRestored
	allRestored
	scenarios
)

var scenarioNames = [scenarios]string{
	"faultless", "minorityFails", "anythingFails", "joinsFail", "commitsFail", "replacementFails", "cloned", "paused", "minorityRestored", "allRestored",
}

func (c scenario) String() string { return scenarioNames[c] }

// mustSucceed reports whether every call must.
func (c scenario) mustSucceed() bool { return c <= minorityFails }
func (c scenario) restores() bool    { return c >= minorityRestored }
func (c scenario) crashes() bool     { return c >= anythingFails && c <= cloned }

var onlyScenario = flag.String("scenario", "", "the only scenario of the native format's storms")

func drawScenario(r *rand.Rand) scenario {
	if i := slices.Index(scenarioNames[:], *onlyScenario); i >= 0 {
		return scenario(i)
	} else if *onlyScenario != "" {
		panic(fmt.Sprintf("-scenario is one of %v", scenarioNames))
	}
	c, _ := weights[scenario]{
		faultless: 14, minorityFails: 10, anythingFails: 30, joinsFail: 14, commitsFail: 20, replacementFails: 4, cloned: 4, paused: 2, minorityRestored: 1, allRestored: 1,
	}.at(r.IntN(100))
	return c
}

// nativeShape is how a lockspace is formatted.
type nativeShape struct {
	nlayout.Geometry
	diskCount int
	// slotsUsed has each slot left by an earlier host, so that joiners do not prefer fresh ones.
	slotsUsed bool
	preloaded int // names that it begins with: r0, r1 and so on
}

type nativePlan struct {
	nativeShape
	scenario     scenario
	machineCount int
	callers      int // on each
	names        []string
	seats        int // how many callers with Slots may hold at once
	actions      int
	tasks        weights[task]
	faultOdds    weights[nativeFault]
	budget       int           // of faults
	odds         int           // against one at a write
	jitter       time.Duration // the most that a slow call takes
	holdTime     time.Duration
	fixedIDs     bool
	// sameChoices has all hosts pick alike among slots and host IDs.
	sameChoices bool
	replaces    bool // an admin replaces disks while the faults go on
}

const (
	stormTTL = 2 * time.Second
	stormDir = "d"
)

// Two long names make a bucket's data span sectors.
var longA, longB = strings.Repeat("a", nlayout.MaxName), strings.Repeat("b", nlayout.MaxName)

func drawNativePlan(r *rand.Rand) nativePlan {
	kind := drawScenario(r)
	p := nativePlan{
		scenario: kind, machineCount: oneOf(r, 2, 2, 2, 3, 3, 2+r.IntN(3)), callers: oneOf(r, 1, 1, 1, 2), actions: oneOf(r, 4, 8, 8, 16),
		names:  strings.Fields(oneOf(r, "a", "a", "a", longA+" "+longB, "d/x", "d/x", longA+" d/"+longB)),
		budget: oneOf(r, 1, 2, 3, 6), odds: oneOf(r, 5, 15, 40), fixedIDs: r.IntN(2) == 0, sameChoices: r.IntN(4) == 0, seats: 1 + r.IntN(2),
		jitter: oneOf(r, 100*time.Microsecond, time.Millisecond, 5*time.Millisecond), holdTime: oneOf(r, 200*time.Microsecond, 2*time.Millisecond),
	}
	p.diskCount = oneOf(r, 1, 1, 1, 1, 1, 1, 3, 3, 3, oneOf(r, 3, 5))
	if p.diskCount == 1 && (kind == minorityFails || kind == minorityRestored || kind == replacementFails) {
		p.diskCount = oneOf(r, 3, 3, 3, 3, 3, 5)
	}
	p.Geometry = nlayout.Geometry{SectorSize: 512, Hosts: p.machineCount + r.IntN(2), Resources: oneOf(r, 2, 3, 3)}
	if roll := r.IntN(40); roll == 0 {
		p.SectorSize = 4096
	} else if roll < 4 && p.diskCount == 1 {
		p.Resources = nlayout.MaxWidth + 1 // which has several buckets
	}
	p.replaces = kind == replacementFails || p.diskCount > 1 && (kind == minorityFails || kind == anythingFails) && r.IntN(6) == 0
	switch kind {
	case joinsFail:
		p.sameChoices, p.slotsUsed, p.names, p.callers = true, true, []string{"a"}, 1
	case commitsFail:
		p.actions = oneOf(r, 8, 16)
	}
	p.tasks, p.faultOdds = drawTasks(r, kind), drawNativeFaults(r, kind)
	return p
}

type blankFile struct{}

func (blankFile) Clear(int64) error  { return nil }
func (blankFile) Extend(int64) error { return nil }
func (blankFile) Publish() error     { return nil }

func diskPath(i int) string { return "disk" + string(rune('0'+i)) }

var nativeImages sync.Map // by nativeShape

// images formats each shape once.
func (s nativeShape) images() []sim.Image {
	if images, ok := nativeImages.Load(s); ok {
		return images.([]sim.Image)
	}
	w, timeouts := sim.NewWorld(0), delta.ForTTL(stormTTL)
	var images []sim.Image
	err := w.Run(time.Minute, func(h *sim.Host) {
		var disks []*sim.Disk
		var targets []native.Target
		for i := range s.diskCount {
			disks = append(disks, w.NewDisk(s.SectorSize, s.Size(), nil))
			targets = append(targets, native.Target{Path: diskPath(i), Device: disks[i].Attach(h), File: blankFile{}})
		}
		p, err := native.NewPlan(h, targets, "jobs", format.FormatOptions{Hosts: s.Hosts, Resources: s.Resources, IOTimeout: timeouts.IO, FenceTimeout: timeouts.Fence})
		if err == nil && s.preloaded > 0 {
			items := make([]native.Item, s.preloaded)
			for i := range items {
				items[i].Name = fmt.Sprint("r", i)
			}
			err = p.Load(items, 0)
		}
		if err == nil {
			err = p.Fill(background)
		}
		if err == nil {
			err = p.Finish(background)
		}
		if err != nil {
			w.Fail(err)
		}
		for _, d := range disks {
			if s.slotsUsed {
				s.leaveEverySlot(d)
			}
			images = append(images, d.Image())
		}
	})
	if err != nil {
		panic(fmt.Sprintf("formatting %+v: %v", s, err))
	}
	nativeImages.Store(s, images)
	return images
}

func (s nativeShape) leaveEverySlot(d *sim.Disk) {
	put := func(r nlayout.Sectored, offset int64) {
		copy(d.Sector(offset), nlayout.Encode(r, nlayout.Address{Disk: diskIDOf(d.Sector(0)), Offset: offset}, s.SectorSize))
	}
	for slot := range s.Slots() {
		put(&nlayout.Heartbeat{Stamp: nlayout.Stamp{Generation: 1}, State: nlayout.Left, Host: delta.Owner{Host: 1}, Timeouts: delta.ForTTL(stormTTL)}, s.HeartbeatAt(slot))
		put(&nlayout.Knock{Generation: 2}, s.KnockAt(slot))
		put(&nlayout.Door{Generation: 2, Open: true}, s.DoorAt(slot))
	}
}
