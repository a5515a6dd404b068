package lease

import (
	"fmt"
	"math/rand/v2"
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
	// cloned is anythingFails, with two machines alike, which docs/safety.md assumes away. Each takes the other
	// for rebooted, so it has no late write or freeze: those could outlast the 8T + W after a reboot.
	cloned
	// paused has pauses alone: for a pause with another fault docs/safety.md promises only the token.
	// Nor are values and directories checked, which a paused holder may change after its time.
	paused
	// minorityRestored has a minority restored, and allRestored has every disk. Only a process that has read a
	// later heartbeat there can tell, so the copy is a few renewals old, and nobody starts or leaves meanwhile.
	minorityRestored
	allRestored
)

func (c scenario) String() string {
	return [...]string{"faultless", "minorityFails", "anythingFails", "cloned", "paused", "minorityRestored", "allRestored"}[c]
}

// nativeShape is how a lockspace is formatted.
type nativeShape struct {
	nlayout.Geometry
	diskCount int
}

type nativePlan struct {
	nativeShape
	scenario     scenario
	machineCount int
	callers      int // on each
	names        []string
	actions      int
	tasks        weights[task]
	faultOdds    weights[nativeFault]
	budget       int           // of faults
	odds         int           // against one at a write
	jitter       time.Duration // the most that a slow call takes
	holdTime     time.Duration
	fixedIDs     bool
	replaces     bool // an admin replaces disks while the faults go on
}

const (
	stormTTL = 2 * time.Second
	stormDir = "d"
)

func drawNativePlan(r *rand.Rand) nativePlan {
	kind, _ := weights[scenario]{faultless: 20, minorityFails: 14, anythingFails: 55, cloned: 4, paused: 3, minorityRestored: 2, allRestored: 2}.at(r.IntN(100))
	p := nativePlan{
		scenario: kind, machineCount: oneOf(r, 2, 2, 2, 3, 3, 2+r.IntN(3)), callers: oneOf(r, 1, 1, 1, 2), actions: oneOf(r, 4, 8, 8, 16),
		names:  strings.Fields(oneOf(r, "a", "a", "a", "a b", "d/x", "d/x", "a d/x")),
		budget: oneOf(r, 1, 2, 3, 6), odds: oneOf(r, 5, 15, 40), fixedIDs: r.IntN(2) == 0,
		jitter: oneOf(r, 100*time.Microsecond, time.Millisecond, 5*time.Millisecond), holdTime: oneOf(r, 200*time.Microsecond, 2*time.Millisecond),
	}
	p.diskCount = oneOf(r, 1, 1, 1, 1, 1, 3, 3, 3, 3, oneOf(r, 3, 5))
	if p.diskCount == 1 && (kind == minorityFails || kind == minorityRestored) {
		p.diskCount = oneOf(r, 3, 3, 3, 5)
	}
	p.Geometry = nlayout.Geometry{SectorSize: 512, Hosts: p.machineCount + r.IntN(2), Resources: oneOf(r, 2, 3, 3)}
	if roll := r.IntN(40); roll == 0 {
		p.SectorSize = 4096
	} else if roll < 4 && p.diskCount == 1 {
		p.Resources = nlayout.MaxWidth + 1 // which has several buckets
	}
	p.replaces = p.diskCount > 1 && (kind == minorityFails || kind == anythingFails) && r.IntN(4) == 0
	p.tasks, p.faultOdds = drawTasks(r, kind), drawNativeFaults(r, kind)
	return p
}

// mustSucceed reports whether every call must succeed.
func (p nativePlan) mustSucceed() bool { return p.scenario <= minorityFails }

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
			images = append(images, d.Image())
		}
	})
	if err != nil {
		panic(fmt.Sprintf("formatting %+v: %v", s, err))
	}
	nativeImages.Store(s, images)
	return images
}
