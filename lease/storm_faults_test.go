package lease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

type fault int

const (
	jitter    fault = iota // milliseconds, before, within or after an I/O; not counted as a fault
	stall                  // the same, for up to T
	ioError                // a write may land all the same, or only some of its sectors
	late                   // a timeout; a write lands before its host's deadline
	veryLate               // a write lands after that, and perhaps at once as well
	hiccup                 // of the whole host, for less than T
	freeze                 // for long enough to be taken for dead
	crash                  // of the process or the machine, and a restart
	outage                 // of the host's path to one disk
	damage                 // to a checksummed byte, for a while
	lostDisks              // a minority of the mirrors fails or hangs for all
	pause                  // of the first machine and its clock, for long enough to be taken for dead
	restore                // of the lockspace's disk, from a copy that is some seconds old
	faultKinds
)

func (f fault) String() string {
	return [...]string{"jitter", "stall", "error", "timeout", "very late write", "hiccup", "freeze", "crash", "outage", "damage", "lost disks", "pause", "restore"}[f]
}

func drawFaults(r *rand.Rand) weights[fault] {
	w := make(weights[fault], faultKinds)
	w[jitter] = oneOf(r, 0, 500, 3000)
	// What a host must notice on the disk comes alone: another fault could keep it from reading.
	switch r.IntN(16) {
	case 0, 1:
		return w
	case 2, 3:
		w[pause] = oneOf(r, 50, 200)
		return w
	case 4:
		w[restore] = 30
		return w
	}
	for kind, usual := range [faultKinds]int{stall: 150, ioError: 100, late: 25, veryLate: 40, hiccup: 60, freeze: 5, crash: 8, outage: 5, damage: 10, lostDisks: 50} {
		w[kind] += usual * oneOf(r, 0, 0, 0, 0, 1, 1, 3)
	}
	return w
}

// faultless reports whether every answer should be an honest one.
func (p plan) faultless() bool { return p.odds.sum() == p.odds[jitter] }

// path is a process's way to one disk.
type path struct {
	*process
	disk      int
	downUntil time.Duration
	hangs     bool // rather than fails, while it is down
}

// lasts returns a random time up to limit, and notes that a fault goes on for it.
func (s *storm) lasts(limit time.Duration) time.Duration {
	d := s.world.UpTo(limit)
	s.quietAt = max(s.quietAt, s.world.Now()+d)
	return d
}

// fate decides on one I/O, and may strike the host or the disk on that occasion.
func (p *path) fate(io sim.IO) sim.Fate {
	s, w := p.storm, p.world
	if io.Write {
		s.checkWrite(p, io)
	}
	if io.Offset < rindex.FirstArea*align {
		s.busyAt = w.Now()
	}
	if left := p.downUntil - w.Now(); left > 0 && p.hangs {
		return p.anyTime(io, sim.Fate{Delay: left})
	} else if left > 0 {
		return sim.Fate{Err: syscall.EIO}
	}
	roll := w.Rand.IntN(10_000)
	// Most I/O is polling. What goes wrong is what is written, above all rarely.
	if io.Write && (isCommitForAnother(io.Bytes) || p.isShared(io)) {
		roll /= 10
	} else if io.Write {
		roll /= 2
	}
	kind, struck := s.odds.at(roll)
	if io.Write && p.life == nil && s.odds[late] > 0 && w.Rand.IntN(8) == 0 {
		kind, struck = late, true
	}
	if !struck || s.calm || kind == veryLate && !io.Write {
		return sim.Fate{}
	}
	if kind != jitter {
		s.faults++
		s.count(kind.String())
		s.log(p.label, fmt.Sprintf("fault: %v, at %s", kind, s.describe(p.disk, io)))
	}
	return p.strike(kind, io)
}

func (p *path) strike(kind fault, io sim.IO) (f sim.Fate) {
	s, w, t := p.storm, p.world, p.timeouts
	switch kind {
	case jitter, stall:
		limit := oneOf(w.Rand, time.Millisecond, 3*time.Millisecond)
		if kind == stall {
			limit = oneOf(w.Rand, 10*time.Millisecond, 50*time.Millisecond, t.IO*9/10)
		}
		*[]*time.Duration{&f.Delay, &f.Delay, &f.Tear, &f.Lag}[w.Rand.IntN(4)] = s.lasts(limit)
	case ioError:
		f = sim.Fate{Err: syscall.EIO, Lands: w.Rand.IntN(2) == 0}
		if f.Partly = f.Lands && io.Write && len(io.Bytes) > p.sectorSize && w.Steps%2 == 0; f.Partly {
			s.count(nativeFaultNames[tornWrite])
		}
	case late, veryLate:
		s.quietAt = max(s.quietAt, w.Now()+3*t.Dead())
		f.Delay = t.IO + w.UpTo(oneOf(w.Rand, t.IO, t.Dead(), 2*t.Dead()))
		if kind == late {
			f.Delay = max(t.IO+1, min(f.Delay, p.latest(io)()-w.Now()))
		}
		if io.Write {
			s.lateAt = w.Now() + f.Delay
		}
		if kind == veryLate {
			f.Delay, f.Twice = oneOf(w.Rand, f.Delay, t.Dead()+3*t.IO+w.UpTo(t.Dead())), w.Rand.IntN(4) == 0
			s.lateAt = w.Now() + f.Delay
			if w.Rand.IntN(2) == 0 { // it is the link that is cut
				p.downUntil, p.hangs = s.lateAt, true
			}
			if w.Rand.IntN(8) == 0 {
				w.After(w.UpTo(f.Delay), func() { p.die("is killed") })
			}
			return p.anyTime(io, f)
		}
	case hiccup:
		p.host.Freeze(s.lasts(oneOf(w.Rand, 20*time.Millisecond, t.IO)))
	case freeze:
		p.host.Freeze(s.lasts(2 * t.Dead()))
	case crash:
		w.After(w.UpTo(400*time.Microsecond), p.reboot)
		f.Delay = s.lasts(oneOf(w.Rand, time.Millisecond, t.Dead()))
	case outage:
		p.downUntil, p.hangs = w.Now()+s.lasts(oneOf(w.Rand, 5*time.Millisecond, 2*t.Dead(), 2*t.Dead())), w.Rand.IntN(2) == 0
	case damage:
		p.damage(io)
	case lostDisks:
		s.loseMinority()
	case pause:
		p.pause()
	case restore:
		s.copyAndRestore()
	}
	if f.Tear > 0 && io.Write && p.life != nil && p.life.deadline() < w.Now()+t.IO {
		f.Tear = 0
	}
	f.Latest = p.latest(io)
	return f
}

// latest is when the host's leases may be taken.
func (p *path) latest(io sim.IO) func() time.Duration {
	const flight = time.Millisecond
	if l := p.life; l != nil {
		return func() time.Duration { return l.deadline() - flight }
	}
	// A claim is renewed at least every 3T.
	at := p.world.Now() + p.timeouts.Dead() - 4*p.timeouts.IO
	return func() time.Duration { return at }
}

// anyTime lets a write land however late, for as long as its kernel runs.
func (p *path) anyTime(io sim.IO, f sim.Fate) sim.Fate {
	p.storm.overdue = p.overdue || io.Write && p.disk == 0 && io.Offset < align
	latest := p.latest(io)
	f.Dropped = func() bool { return p.rebootedAt > p.startedAt && p.world.Now() > latest() }
	return f
}

// isShared picks the writes to sectors that have no one owner, leaders apart.
func (p *path) isShared(io sim.IO) bool {
	return p.disk == 0 && (io.Offset/align == 1 || len(io.Bytes) > p.sectorSize || io.Offset > align && int(io.Offset%align)/p.sectorSize >= ondisk.LVBSector)
}

func isCommitForAnother(sector []byte) bool {
	if ondisk.Magic(sector) != ondisk.ResourceMagic {
		return false
	}
	l := ondisk.DecodeLeader(sector)
	return l.Writer != l.Owner
}

// damage flips a bit that a checksum covers, in a slot, a leader or a dblock.
func (p *path) damage(io sim.IO) {
	w, size := p.world, int64(p.sectorSize)
	off := io.Offset + size*w.Rand.Int64N(int64(len(io.Bytes))/size)
	covered := 52
	switch sector := int(off % align / size); {
	case p.disk == 0 && off < align && sector < p.hostIDs:
		covered = 256
		if ondisk.DecodeSlot(p.disks[0].Sector(off)).FenceTimeout == 0 {
			covered = 172
		}
	case p.disk == 0 && off < 2*align, sector == ondisk.RequestSector, sector >= ondisk.HeadSectors(p.hostIDs):
		return
	case sector == 0:
		covered = 172
	}
	disk := p.disks[p.disk]
	disk.Damage(off, w.Rand.IntN(8*covered))
	w.After(p.lasts(oneOf(w.Rand, 300*time.Microsecond, 20*time.Millisecond, p.timeouts.Dead())), func() { disk.Mend(off) })
}

// blindDisplaced adds a second fault to a write that has landed on the slot of
// a host that is joined, so that the host does not find out.
func (s *storm) blindDisplaced(old, sector []byte) {
	was := ondisk.DecodeSlot(old)
	if s.calm || !was.Held() || was.Nonce == ondisk.DecodeSlot(sector).Nonce {
		return
	}
	for _, p := range s.processes {
		if p.life != nil && p.life.member().Owner() == was.Owner && p.life.Context().Err() == nil && s.world.Rand.IntN(2) == 0 {
			s.faults++
			s.log(p.label, "fault: freeze, as its slot is overwritten")
			p.host.Freeze(s.lasts(2 * p.timeouts.Dead()))
		}
	}
}

func (s *storm) loseMinority() {
	if s.mirrors < 3 {
		return
	}
	w := s.world
	disk, until, hangs := 1+w.Rand.IntN(s.mirrors), w.Now()+s.lasts(oneOf(w.Rand, 20*time.Millisecond, 5*time.Second)), w.Rand.IntN(2) == 0
	for _, p := range s.processes {
		if !slices.ContainsFunc(p.paths[1:], func(p *path) bool { return p.downUntil > w.Now() }) {
			p.paths[disk].downUntil, p.paths[disk].hangs = until, hangs
		}
	}
}
