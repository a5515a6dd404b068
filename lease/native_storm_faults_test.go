package lease

import (
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

type nativeFault int

const (
	failedCall nativeFault = iota
	lateWrite
	repeatedWrite
	tornWrite // of which only some sectors land
	flippedBit
	cutOff        // one daemon from some disks
	lostMajority  // for all
	minorityWrite // which reaches one disk, and none of the others
	daemonCrash
	crashMidWrite // which lands late on some disks
	machineReboot
	powerOff // and the admin forgets it
	daemonFreeze
	machinePause
	// These befall only the expendable disks.
	hungDisk
	absentDisk
	wipedDisk
	damagedSector
	nativeFaultKinds
)

var nativeFaultNames = [nativeFaultKinds]string{
	"a failed call", "a late write", "a repeated write", "a torn write", "a flipped bit", "a cut", "a lost majority", "a write to one disk only", "a crash", "a crash in a write", "a reboot",
	"a loss of power", "a freeze", "a pause", "a hung disk", "an absent disk", "a wiped disk", "a rotten sector",
}

func drawNativeFaults(r *rand.Rand, c scenario) weights[nativeFault] {
	w := make(weights[nativeFault], nativeFaultKinds)
	for kind, usual := range [nativeFaultKinds]int{
		failedCall: 20, lateWrite: 6, repeatedWrite: 3, tornWrite: 4, flippedBit: 4, cutOff: 5, lostMajority: 1, minorityWrite: 4, daemonCrash: 6, crashMidWrite: 6, machineReboot: 2,
		powerOff: 1, daemonFreeze: 2, hungDisk: 3, absentDisk: 3, wipedDisk: 3, damagedSector: 3,
	} {
		w[kind] = usual * oneOf(r, 0, 0, 1, 3)
	}
	switch w[failedCall]++; c {
	case faultless, minorityRestored, allRestored:
		clear(w)
	case joinsFail:
		w[lateWrite], w[repeatedWrite] = 3*w[lateWrite], 6*w[repeatedWrite]
	case commitsFail:
		w[crashMidWrite], w[minorityWrite] = w[crashMidWrite]+15, w[minorityWrite]+25
	case minorityFails:
		clear(w[cutOff:hungDisk])
	case cloned:
		w[lateWrite], w[repeatedWrite], w[crashMidWrite], w[daemonFreeze], w[hungDisk], w[powerOff] = 0, 0, 0, 0, 0, 0
	case paused:
		clear(w)
		w[machinePause] = 1
	}
	return w
}

// faultState is the state of a native storm's faults.
type faultState struct {
	expendable        []int // the places of a minority, which may be lost for good
	diskFaults        int   // that have hit an expendable disk for all hosts
	diskLost          bool  // one has been
	replacing         bool
	replacementsBegun int
	forgetting        int // admins that have given their word that no write is in flight
	absentUntil       [10]time.Duration
	hungUntil         [10]time.Duration
	held              []*heldWrite
	everHeld          [10]bool // by disk
	linkBy            map[*sim.Device]*link
	spares            [5]int // by place

	quietAt     time.Duration // when the last fault is over
	workAt      time.Duration // when something is due that hosts should be at work for
	lingerUntil time.Duration // jobs may run until then, to be there for it
}

// heldWrite lands among other hosts' calls once it is due, or else in the calm.
type heldWrite struct {
	by      *daemon
	disk    int
	io      sim.IO
	dueAt   time.Duration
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

func (s *nativeStorm) linkOf(dev *sim.Device) *link { return s.linkBy[dev] }

func (s *nativeStorm) chooseExpendable() { s.expendable = s.rand.Perm(s.diskCount)[:s.diskCount/2] }

// isExpendable is also so for a disk that the lockspace does not have.
func (s *nativeStorm) isExpendable(disk int) bool {
	place := slices.Index(s.places, disk)
	return place < 0 || slices.Contains(s.expendable, place)
}

func (s *nativeStorm) releaseHeld(due func(*heldWrite) bool) {
	s.held = slices.DeleteFunc(s.held, func(w *heldWrite) bool {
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
	if d.rand.IntN(100) == 0 {
		until += d.world.UpTo(5 * ttl)
	}
	d.nativeStorm.quietAt = max(d.quietAt, until)
	return until
}

func (l *link) hold(io sim.IO, until time.Duration) sim.Fate {
	began := l.world.Now()
	l.everHeld[l.disk] = true
	l.nativeStorm.workAt = max(l.workAt, until)
	return sim.Fate{Held: func(release func()) {
		w := &heldWrite{l.daemon, l.disk, io, until, func() {
			if release(); l.world.Now()-began > l.timeouts.Dead() {
				l.count(veryLateWrite)
			}
		}}
		l.nativeStorm.held = append(l.held, w)
		l.world.After(until-l.world.Now()+l.timeouts.Dead(), func() { l.releaseHeld(func(o *heldWrite) bool { return o == w }) })
	}}
}

func (l *link) fate(io sim.IO) (f sim.Fate) {
	if l.script != nil {
		if f, ok := l.script(l, io); ok {
			return f
		}
	}
	s, now := l.nativeStorm, l.world.Now()
	if len(s.held) > 0 && io.Offset >= s.KnockAt(0) && s.rand.IntN(8) == 0 {
		s.releaseHeld(func(w *heldWrite) bool { return w.dueAt <= now && s.rand.IntN(2) == 0 })
	}
	switch until := max(s.hungUntil[l.disk], l.cutUntil); {
	case now < s.absentUntil[l.disk] || now < l.cutUntil && !l.cutHolds:
		return sim.Fate{Err: syscall.EIO}
	case now < until && io.Write && !s.calm && s.forgetting == 0:
		return l.hold(io, until)
	case now < until && !io.Write:
		return sim.Fate{Delay: until - now}
	}
	switch roll := s.rand.IntN(32); {
	case roll == 0:
		f.Tear = s.world.UpTo(s.jitter)
	case roll == 1:
		f.Lag = s.world.UpTo(s.jitter)
	case roll < 4 || l.slow && roll < 12:
		f.Delay = s.world.UpTo(s.jitter)
	}
	if s.calm || s.budget == 0 || s.faultOdds.sum() == 0 || s.scenario == minorityFails && !s.isExpendable(l.disk) || s.rand.IntN(l.oddsAgainstFault(io)) != 0 {
		return f
	}
	kind, _ := s.faultOdds.at(s.rand.IntN(s.faultOdds.sum()))
	if io.Write && len(io.Bytes) > s.SectorSize && s.faultOdds[tornWrite] > 0 && s.rand.IntN(2) == 0 {
		kind = tornWrite // since few writes can be
	}
	if !l.canSuffer(kind, io) {
		return f
	}
	s.budget, s.faults = s.budget-1, s.faults+1
	s.count(nativeFaultNames[kind])
	s.say(l.label).Printf("FAULT: %s, at %s offset %d (write %v)", nativeFaultNames[kind], diskPath(l.disk), io.Offset, io.Write)
	return l.suffer(kind, io, f)
}

func (l *link) oddsAgainstFault(io sim.IO) int {
	onSlot, usual := io.Offset < l.BlockAt(0, 0), l.odds*l.diskCount
	switch {
	case !io.Write:
		return 12 * usual
	case l.scenario == joinsFail && onSlot, len(io.Bytes) > l.Geometry.SectorSize:
		return 1 + usual/2
	case l.scenario == commitsFail && l.isRecord(io):
		return 1 + usual/8
	case l.scenario == commitsFail && !onSlot:
		return 3 * usual
	case l.scenario == joinsFail, l.scenario == commitsFail, l.scenario == replacementFails && !l.replacing:
		return 12 * usual
	case onSlot && l.membership == nil:
		return 3 * usual // or joining would use them all up
	}
	return usual
}

func (l *link) isRecord(io sim.IO) bool {
	var b nlayout.Block
	return io.Offset >= l.BlockAt(0, 0) && decodeSector(&b, io.Offset, io.Bytes) && hasNewRecord(b)
}

// hasNewRecord reports whether a block has the record of its latest commit, and still its mark.
func hasNewRecord(b nlayout.Block) bool { return b.Mark != 0 && b.Record.Version.Ballot == b.Mark }

func (l *link) canSuffer(kind nativeFault, io sim.IO) bool {
	switch kind {
	case tornWrite:
		return io.Write && len(io.Bytes) > l.Geometry.SectorSize
	case lateWrite, repeatedWrite, crashMidWrite:
		return io.Write && l.forgetting == 0
	case minorityWrite:
		return io.Write && l.forgetting == 0 && l.diskCount > 1
	case daemonFreeze, cutOff, lostMajority:
		return l.forgetting == 0
	case powerOff:
		return l.fixedIDs && l.number != 0 && len(l.held) == 0 && l.quietAt < l.world.Now()
	}
	return kind < hungDisk || len(l.expendable) > 0
}

func (l *link) suffer(kind nativeFault, io sim.IO, f sim.Fate) sim.Fate {
	s, d := l.nativeStorm, l.daemon
	soon := s.world.UpTo(300 * time.Microsecond)
	switch kind {
	case failedCall:
		f.Err, f.Lands = syscall.EIO, s.rand.IntN(2) == 0
	case lateWrite, repeatedWrite:
		f = l.hold(io, d.span())
		f.Twice = kind == repeatedWrite
	case tornWrite:
		if f.Err, f.Lands, f.Partly = syscall.EIO, true, true; s.scenario.crashes() && s.rand.IntN(2) == 0 {
			s.world.After(soon, d.crash)
		}
	case flippedBit:
		disk, at := s.disks[l.disk], s.pickSector(l.disk, io)
		disk.Damage(at, s.rand.IntN(8*512))
		s.world.After(d.span()-s.world.Now(), func() { disk.Mend(at) })
	case cutOff:
		s.lingerUntil = d.cut(d.span(), s.scenario != cloned && s.rand.IntN(2) == 0)
	case lostMajority:
		until := d.span()
		for _, place := range s.rand.Perm(s.diskCount)[:s.diskCount/2+1] {
			s.absentUntil[s.places[place]] = until
		}
	case minorityWrite:
		until, holds := d.span(), s.scenario != cloned && s.rand.IntN(3) == 0
		for _, disk := range s.places {
			if other := d.link(disk); disk != l.disk {
				other.cutUntil, other.cutHolds = until, holds
			}
		}
		if s.rand.IntN(3) != 0 {
			s.world.After(soon, d.crash)
		}
	case crashMidWrite:
		f = l.hold(io, d.cut(d.span(), true))
		fallthrough
	case daemonCrash:
		s.world.After(soon, d.crash)
	case machineReboot:
		s.world.After(soon, d.reboot)
	case powerOff:
		s.forgetting++
		s.world.After(soon, d.powerOff)
	case daemonFreeze:
		until := d.span()
		s.world.After(soon, func() { d.host.Freeze(until - s.world.Now()) })
	case machinePause:
		d.pause(d.span() - s.world.Now())
	default:
		l.failDisk(kind, io)
	}
	return f
}

// pickSector prefers one of a call's that has something to lose.
func (s *nativeStorm) pickSector(disk int, io sim.IO) (offset int64) {
	for range 8 {
		if offset = io.Offset + s.Sectors(s.rand.IntN(len(io.Bytes)/s.SectorSize)); !nlayout.IsEmpty(s.disks[disk].Sector(offset)) {
			break
		}
	}
	return offset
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
	d.nativeStorm.lingerUntil, d.nativeStorm.budget = d.excusedUntil+time.Second, 0
	d.world.After(0, func() { d.host.Pause(length) })
	d.world.After(length+notice, d.checkExclusion)
}

func (l *link) failDisk(kind nativeFault, io sim.IO) {
	s := l.nativeStorm
	s.diskFaults++
	switch disk := s.places[oneOf(s.rand, s.expendable...)]; kind {
	case hungDisk:
		s.hungUntil[disk] = l.span()
	case absentDisk:
		s.absentUntil[disk] = l.span()
	case wipedDisk:
		s.disks[disk].Wipe()
		s.diskLost = true
	case damagedSector:
		s.disks[disk].Damage(s.pickSector(disk, io), s.rand.IntN(8*512))
		s.diskLost = true
	}
}

// restoreLater copies disks once every host has joined, and puts them back a few renewals later.
func (s *nativeStorm) restoreLater(main *sim.Host) {
	s.workAt = nativeFaultLimit
	for slices.ContainsFunc(s.daemons, func(d *daemon) bool { return d.membership == nil }) {
		main.Sleep(2 * time.Millisecond)
	}
	var restores []func()
	for i, disk := range s.disks {
		if s.scenario == allRestored || s.isExpendable(i) {
			restores = append(restores, disk.Copy())
		}
	}
	var period time.Duration
	for _, b := range s.machines {
		period = max(period, b.timeouts.Period())
	}
	main.Sleep(2*period + 100*time.Millisecond)
	s.actions, s.lingerUntil = 12, s.world.Now()+period
	s.workAt = s.world.Now()
	main.Sleep(s.world.UpTo(10 * time.Millisecond))
	if s.calm {
		return
	}
	s.say("").Printf("FAULT: %d disks are restored", len(restores))
	for _, restore := range restores {
		restore()
	}
	s.count(restoredDisk)
	if s.faults++; s.scenario == allRestored {
		s.epoch++
	}
	s.diskLost, s.quietAt = s.scenario == minorityRestored, s.world.Now()+4*period
}
