package lease

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sim"
)

type mishap int

const (
	failedCall mishap = iota
	lateWrite
	repeatedWrite
	flippedBit
	cutOff       // one daemon from some disks
	lostMajority // for all
	daemonCrash
	crashMidWrite // which lands late on some disks
	machineReboot
	powerOff // and the admin forgets it
	daemonFreeze
	machinePause
	// These befall only the weak disks.
	weakHangs
	weakAbsent
	weakWiped
	weakRots
	mishapKinds
)

var mishapNames = [mishapKinds]string{
	"a failed call", "a late write", "a repeated write", "a flipped bit", "a cut", "a lost majority", "a crash", "a crash in a write", "a reboot",
	"a loss of power", "a freeze", "a pause", "a hung disk", "an absent disk", "a wiped disk", "a rotten sector",
}

func drawMishaps(r *rand.Rand, c climate) weights[mishap] {
	w := make(weights[mishap], mishapKinds)
	for kind, usual := range [mishapKinds]int{
		failedCall: 20, lateWrite: 6, repeatedWrite: 3, flippedBit: 4, cutOff: 5, lostMajority: 1, daemonCrash: 6, crashMidWrite: 6, machineReboot: 2,
		powerOff: 1, daemonFreeze: 2, weakHangs: 3, weakAbsent: 3, weakWiped: 3, weakRots: 3,
	} {
		w[kind] = usual * oneOf(r, 0, 0, 1, 3)
	}
	switch w[failedCall]++; c {
	case fair, restored:
		clear(w)
	case minority:
		clear(w[cutOff:weakHangs])
	case cloned:
		w[lateWrite], w[repeatedWrite], w[crashMidWrite], w[daemonFreeze], w[weakHangs], w[powerOff] = 0, 0, 0, 0, 0, 0
	case paused:
		clear(w)
		w[machinePause] = 1
	case stale:
		clear(w)
	}
	return w
}

// weather is the state of a gale's faults.
type weather struct {
	weak        []int // the places of a minority, which may be lost for good
	ruined      bool  // one has been
	replacing   bool
	forgetting  int // admins that have given their word that no write is in flight
	absentUntil [10]time.Duration
	hungUntil   [10]time.Duration
	held        []*heldWrite
	linkBy      map[*sim.Device]*link
	spares      [5]int // by place

	quietAt     time.Duration // when the last fault is over
	encoreAt    time.Duration // when something is due that hosts should be at work for
	lingerUntil time.Duration // jobs may run until then, to be there for it
}

// heldWrite lands among other hosts' calls once it is ripe, or else in the calm.
type heldWrite struct {
	by      *daemon
	ripeAt  time.Duration
	release func()
}

// link is a daemon's path to a disk.
type link struct {
	*daemon
	*sim.Device
	disk     int
	slow     bool
	cutUntil time.Duration
	cutHolds bool // writes are held back meanwhile, instead of failing
}

func (g *gale) linkOf(dev *sim.Device) *link { return g.linkBy[dev] }

func (g *gale) chooseWeak() { g.weak = g.rand.Perm(g.diskCount)[:g.diskCount/2] }

// isWeak is also so for a disk that the lockspace does not have.
func (g *gale) isWeak(disk int) bool {
	place := slices.Index(g.places, disk)
	return place < 0 || slices.Contains(g.weak, place)
}

func (g *gale) releaseHeld(due func(*heldWrite) bool) {
	g.held = slices.DeleteFunc(g.held, func(w *heldWrite) bool {
		if !due(w) {
			return false
		}
		w.release()
		return true
	})
}

// span draws how long a fault lasts, and returns when it ends.
func (d *daemon) span() time.Duration {
	ttl := d.timeouts.Dead()
	until := d.world.Now() + oneOf(d.rand, d.world.UpTo(5*time.Millisecond), d.world.UpTo(30*time.Millisecond), d.world.UpTo(ttl), ttl+d.world.UpTo(ttl/2))
	d.gale.quietAt = max(d.quietAt, until)
	return until
}

func (l *link) hold(until time.Duration) sim.Fate {
	l.gale.encoreAt = max(l.encoreAt, until)
	return sim.Fate{Held: func(release func()) {
		w := &heldWrite{l.daemon, until, release}
		l.gale.held = append(l.held, w)
		l.world.After(until-l.world.Now()+l.timeouts.Dead(), func() { l.releaseHeld(func(o *heldWrite) bool { return o == w }) })
	}}
}

func (l *link) fate(io sim.IO) (f sim.Fate) {
	g, now := l.gale, l.world.Now()
	if len(g.held) > 0 && io.Offset >= g.KnockAt(0) && g.rand.IntN(8) == 0 {
		g.releaseHeld(func(w *heldWrite) bool { return w.ripeAt <= now && g.rand.IntN(2) == 0 })
	}
	switch until := max(g.hungUntil[l.disk], l.cutUntil); {
	case now < g.absentUntil[l.disk] || now < l.cutUntil && !l.cutHolds:
		return sim.Fate{Err: syscall.EIO}
	case now < until && io.Write && !g.calm && g.forgetting == 0:
		return l.hold(until)
	case now < until && !io.Write:
		return sim.Fate{Delay: until - now}
	}
	switch roll := g.rand.IntN(32); {
	case roll == 0:
		f.Tear = g.world.UpTo(g.jitter)
	case roll == 1:
		f.Lag = g.world.UpTo(g.jitter)
	case roll < 4 || l.slow && roll < 12:
		f.Delay = g.world.UpTo(g.jitter)
	}
	odds := g.odds * g.diskCount
	if !io.Write {
		odds *= 12
	} else if io.Offset < g.BlockAt(0, 0) && l.tenure == nil {
		odds *= 3 // or joining would use them all up
	}
	if g.calm || g.budget == 0 || g.mishaps.sum() == 0 || g.climate == minority && !g.isWeak(l.disk) || g.rand.IntN(odds) != 0 {
		return f
	}
	kind, _ := g.mishaps.at(g.rand.IntN(g.mishaps.sum()))
	if !l.canSuffer(kind, io) {
		return f
	}
	g.budget, g.faults = g.budget-1, g.faults+1
	g.say(l.label).Printf("FAULT: %s, at %s offset %d (write %v)", mishapNames[kind], diskPath(l.disk), io.Offset, io.Write)
	return l.suffer(kind, io, f)
}

func (l *link) canSuffer(kind mishap, io sim.IO) bool {
	switch kind {
	case lateWrite, repeatedWrite, crashMidWrite:
		return io.Write && l.forgetting == 0
	case daemonFreeze, cutOff, lostMajority:
		return l.forgetting == 0
	case powerOff:
		return l.fixedIDs && l.number != 0 && len(l.held) == 0 && l.quietAt < l.world.Now()
	}
	return kind < weakHangs || len(l.weak) > 0
}

func (l *link) suffer(kind mishap, io sim.IO, f sim.Fate) sim.Fate {
	g, d := l.gale, l.daemon
	soon := g.world.UpTo(300 * time.Microsecond)
	switch kind {
	case failedCall:
		f.Err, f.Lands = syscall.EIO, g.rand.IntN(2) == 0
	case lateWrite, repeatedWrite:
		f = l.hold(d.span())
		f.Twice = kind == repeatedWrite
	case flippedBit:
		disk, at := g.disks[l.disk], io.Offset+g.Sectors(g.rand.IntN(len(io.Bytes)/g.SectorSize))
		disk.Damage(at, g.rand.IntN(8*512))
		g.world.After(d.span()-g.world.Now(), func() { disk.Mend(at) })
	case cutOff:
		g.lingerUntil = d.cut(d.span(), g.climate != cloned && g.rand.IntN(2) == 0)
	case lostMajority:
		until := d.span()
		for _, place := range g.rand.Perm(g.diskCount)[:g.diskCount/2+1] {
			g.absentUntil[g.places[place]] = until
		}
	case crashMidWrite:
		f = l.hold(d.cut(d.span(), true))
		fallthrough
	case daemonCrash:
		g.world.After(soon, d.crash)
	case machineReboot:
		g.world.After(soon, d.reboot)
	case powerOff:
		g.forgetting++
		g.world.After(soon, d.powerOff)
	case daemonFreeze:
		until := d.span()
		g.world.After(soon, func() { d.host.Freeze(until - g.world.Now()) })
	case machinePause:
		d.pause(d.span() - g.world.Now())
	default:
		l.weaken(kind, io)
	}
	return f
}

func (d *daemon) cut(until time.Duration, holds bool) time.Duration {
	for _, disk := range d.places {
		if l := d.link(disk); d.rand.IntN(4) != 0 {
			l.cutUntil, l.cutHolds = until, holds
		}
	}
	return until
}

// pause excuses the holders for as long as docs/safety.md does.
func (d *daemon) pause(length time.Duration) {
	const notice = 2 * time.Second
	d.excusedUntil = max(d.excusedUntil, d.world.Now()+length+notice)
	d.gale.lingerUntil, d.gale.budget = d.excusedUntil+time.Second, 0
	d.world.After(0, func() { d.host.Pause(length) })
	d.world.After(length+notice, d.checkExclusion)
}

func (l *link) weaken(kind mishap, io sim.IO) {
	g := l.gale
	switch disk := g.places[oneOf(g.rand, g.weak...)]; kind {
	case weakHangs:
		g.hungUntil[disk] = l.span()
	case weakAbsent:
		g.absentUntil[disk] = l.span()
	case weakWiped:
		g.disks[disk].Wipe()
		g.ruined = true
	case weakRots:
		g.disks[disk].Damage(io.Offset+g.Sectors(g.rand.IntN(len(io.Bytes)/g.SectorSize)), g.rand.IntN(8*512))
		g.ruined = true
	}
}

// restoreLater copies disks once every host has joined, and puts them back a few renewals later.
func (g *gale) restoreLater(main *sim.Host) {
	g.encoreAt = galeLimit
	for slices.ContainsFunc(g.daemons, func(d *daemon) bool { return d.tenure == nil }) {
		main.Sleep(2 * time.Millisecond)
	}
	var restores []func()
	for i, disk := range g.disks {
		if g.climate == restored || g.isWeak(i) {
			restores = append(restores, disk.Copy())
		}
	}
	var period time.Duration
	for _, b := range g.boxes {
		period = max(period, b.timeouts.Period())
	}
	main.Sleep(2*period + 100*time.Millisecond)
	g.actions, g.lingerUntil = 12, g.world.Now()+period
	g.encoreAt = g.world.Now()
	main.Sleep(g.world.UpTo(10 * time.Millisecond))
	if g.calm {
		return
	}
	g.say("").Printf("FAULT: %d disks are restored", len(restores))
	for _, restore := range restores {
		restore()
	}
	if g.faults++; g.climate == restored {
		g.epoch++
	}
	g.ruined, g.quietAt = g.climate == stale, g.world.Now()+4*period
}
