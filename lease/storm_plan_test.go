package lease

import (
	"fmt"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

const (
	// maxDrift is in parts per million. W/2 must cover it, twice over 8T + W.
	maxDrift = 10_000
	// stormLimit ends the faults of a storm whose hosts are not getting their work done.
	stormLimit = 45 * time.Second
	mirrored   = "mirrored"
)

// plan is what one storm is like. Each leaves out many kinds of work and of
// fault, so that the rest come thick enough to meet each other.
type plan struct {
	shape
	machines []machine
	names    []string
	mirrors  int // disks of a resource outside the index; 0 for no such resource
	actions  int
	work     weights[work]
	odds     weights[fault] // in 10,000 I/Os
	holdTime time.Duration  // the longest usual one
	alike    bool           // all hosts have the same timeouts
}

// shape is what a lockspace is formatted with.
type shape struct {
	sectorSize, hostIDs, areas int
	ioTimeout                  time.Duration
}

type machine struct {
	number   int
	id       int // 0 for automatic
	name     string
	timeouts delta.Timeouts
	drift    int64
	callers  int
	// idles makes it stay joined in the calm, and take nothing. A lease that it
	// has left behind is then not freed by its own next use, or by its leaving.
	idles bool

	kernel      *sim.Machine
	rebootedAt  time.Duration
	pausedUntil time.Duration
}

// weights say how often each kind is drawn.
type weights[Kind ~int] []int

func (w weights[Kind]) sum() (sum int) {
	for _, weight := range w {
		sum += weight
	}
	return sum
}

// at returns the kind that a roll stands for, if it is below the sum.
func (w weights[Kind]) at(roll int) (Kind, bool) {
	for kind, weight := range w {
		if roll -= weight; roll < 0 {
			return Kind(kind), true
		}
	}
	return 0, false
}

func oneOf[T int | string | time.Duration](r *rand.Rand, choices ...T) T {
	return choices[r.IntN(len(choices))]
}

func drawPlan(r *rand.Rand) plan {
	hosts := oneOf(r, 2, 2, 2, 3, 3, 3, 3, 3, 4, 4, 5, 6+r.IntN(3))
	p := plan{
		shape:    shape{sectorSize: 512, hostIDs: hosts + r.IntN(2), areas: 1 + r.IntN(2), ioTimeout: time.Duration(oneOf(r, 1, 1, 1, 2, 3)) * time.Second},
		names:    []string{"a", "b"}[:oneOf(r, 1, 1, 2)],
		mirrors:  oneOf(r, 0, 0, 0, 0, 0, 0, 0, 3, 3, 2+r.IntN(3)),
		actions:  20 + r.IntN(60),
		holdTime: oneOf(r, 100*time.Microsecond, time.Millisecond, 5*time.Millisecond, 100*time.Millisecond),
		alike:    r.IntN(3) == 0,
	}
	switch roll := r.IntN(200); {
	case roll == 0:
		p.sectorSize, p.hostIDs = 4096, 250 // all that the geometry has
	case roll < 16:
		p.sectorSize, p.hostIDs = 4096, 17 // enough for the paths that avoid a large read
	}
	automatic, cloned, drifting := r.IntN(4) == 0, r.IntN(3) == 0, r.IntN(2) == 0
	for i := range hosts {
		m := machine{number: i + 1, id: i + 1, name: fmt.Sprint("m", i+1), callers: oneOf(r, 1, 1, 2, 3)}
		m.timeouts = delta.Timeouts{IO: p.ioTimeout, Fence: 2 * time.Second}
		if !p.alike {
			m.timeouts = delta.Timeouts{IO: time.Duration(oneOf(r, 1, 1, 2, 3)) * time.Second, Fence: time.Duration(oneOf(r, 2, 2, 2, 3, 5, 12)) * time.Second}
		}
		switch {
		case automatic:
			m.id = 0
		case i == hosts-1:
			m.id = p.hostIDs
		case cloned && i == 1:
			m.id = 1
		}
		m.idles = i > 0 && m.id != 1 && r.IntN(2) == 0
		if cloned {
			m.name = "clone"
		}
		if drifting {
			m.drift = r.Int64N(2*maxDrift+1) - maxDrift
		}
		p.machines = append(p.machines, m)
	}
	p.work, p.odds = drawWork(r), drawFaults(r)
	if p.odds[restore] > 0 {
		// A release that is under way could land in an area that is another name's again.
		p.work[deleteName], p.mirrors = 0, 0
		// Only a host that stays joined, or can join again, passes on the tokens that it has seen.
		if p.work[leave], p.work[abandon] = 0, 0; cloned && !automatic && hosts > 2 {
			p.machines[1].id = 2
		}
	}
	return p
}

func (p plan) String() string {
	text := fmt.Sprintf("%d-byte sectors, %d host IDs, %d areas, T %v, %d mirrors", p.sectorSize, p.hostIDs, p.areas, p.ioTimeout, p.mirrors)
	for _, m := range p.machines {
		text += fmt.Sprintf("; m%d: ID %d, T %v, W %v, drift %d", m.number, m.id, m.timeouts.IO, m.timeouts.Fence, m.drift)
	}
	return text
}

func (p plan) longestT() time.Duration {
	t := p.ioTimeout
	for _, m := range p.machines {
		t = max(t, m.timeouts.IO)
	}
	return t
}

// progressBound is how soon after the last fault every host has joined and had
// every lease: a wait for its host ID, one for a dead holder, one after what looks
// like a restore, and the joins of
// hosts that want the same ID.
func (p plan) progressBound() time.Duration {
	t := p.longestT()
	return 3*delta.Timeouts{IO: t, Fence: delta.DefaultFence}.Dead() + 4*t*time.Duration(len(p.machines))
}

func (s shape) geometry() ondisk.Geometry {
	return ondisk.Geometry{SectorSize: s.sectorSize, Align: align}
}

var formatted struct {
	sync.Mutex
	images map[shape]sim.Image
}

// image formats each shape once. Its index is as small as the disk, which keeps
// reading it cheap.
func (s shape) image() sim.Image {
	formatted.Lock()
	defer formatted.Unlock()
	if image, ok := formatted.images[s]; ok {
		return image
	}
	w := sim.NewWorld(0)
	disk := w.NewDisk(s.sectorSize, s.capacity(), nil)
	if err := w.Run(time.Hour, func(h *sim.Host) {
		o := FormatOptions{Hosts: s.hostIDs, IOTimeout: s.ioTimeout, Align: align}
		w.Fail(formatDevice(h, disk.Attach(h), o))
	}); err != nil {
		panic(err)
	}
	header := ondisk.DecodeIndexHeader(disk.Sector(align))
	header.MaxResources = uint32(s.areas)
	header.Encode(disk.Sector(align))
	if formatted.images == nil {
		formatted.images = map[shape]sim.Image{}
	}
	formatted.images[s] = disk.Image()
	return formatted.images[s]
}

func (s shape) capacity() int64 { return int64(rindex.FirstArea+s.areas) * align }

func (p plan) newDisks(w *sim.World) []*sim.Disk {
	disks := []*sim.Disk{w.NewDisk(p.sectorSize, p.capacity(), p.image())}
	// Here the highest host ID is max_hosts, whose ballots are multiples of the stride.
	leader := ondisk.NewResourceLeader(p.geometry(), "jobs", mirrored, p.hostIDs)
	leader.MaxHosts = leader.NumHosts
	head := ondisk.NewResource(leader, p.geometry().Sectors(2))
	for range p.mirrors {
		disks = append(disks, w.NewDisk(p.sectorSize, align, sim.Image{0: head[:p.sectorSize], int64(p.sectorSize): head[p.sectorSize:]}))
	}
	return disks
}
