package lease

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

type fault int

const (
	jitter    fault = iota // milliseconds, before, within or after an I/O; not counted as a fault
	stall                  // the same, for up to T
	ioError                // a write may land all the same
	late                   // a timeout; a write lands before its host's deadline
	veryLate               // a write lands after that, where the protocol allows it
	pause                  // of the whole host, for less than T
	freeze                 // for long enough to be taken for dead
	crash                  // and a restart
	outage                 // of the host's path to one disk
	damage                 // to a checksummed byte, for a while
	lostDisks              // a minority of the mirrors fails or hangs for all
	faultKinds
)

func (f fault) String() string {
	return [...]string{"jitter", "stall", "error", "timeout", "very late write", "pause", "freeze", "crash", "outage", "damage", "lost disks"}[f]
}

func drawFaults(r *rand.Rand) weights[fault] {
	w := make(weights[fault], faultKinds)
	w[jitter] = oneOf(r, 0, 500, 3000)
	if r.IntN(8) == 0 {
		return w
	}
	for kind, usual := range [faultKinds]int{stall: 150, ioError: 100, late: 25, veryLate: 40, pause: 60, freeze: 5, crash: 8, outage: 5, damage: 10, lostDisks: 50} {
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
	if left := p.downUntil - w.Now(); left > 0 && p.hangs {
		return sim.Fate{Delay: left, Latest: p.latest(io)}
	} else if left > 0 {
		return sim.Fate{Err: syscall.EIO}
	}
	roll := w.Rand.IntN(10_000)
	// Most I/O is polling. What goes wrong is what is written, above all rarely.
	if io.Write && isCommitForAnother(io.Bytes) {
		roll /= 10
	} else if io.Write {
		roll /= 2
	}
	kind, struck := s.odds.at(roll)
	if io.Write && p.life == nil && s.odds[late] > 0 && w.Rand.IntN(8) == 0 {
		kind, struck = late, true
	}
	if !struck || s.calm || kind == veryLate && !p.mayLandAnyTime(io) {
		return sim.Fate{}
	}
	if kind != jitter {
		s.faults++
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
			s.overdue = s.overdue || p.disk == 0 && io.Offset < align
			return f
		}
	case pause:
		p.host.Freeze(s.lasts(oneOf(w.Rand, 20*time.Millisecond, t.IO)))
	case freeze:
		p.host.Freeze(s.lasts(2 * t.Dead()))
	case crash:
		w.After(w.UpTo(400*time.Microsecond), func() { p.die("crashes") })
		f.Delay = s.lasts(oneOf(w.Rand, time.Millisecond, t.Dead()))
	case outage:
		p.downUntil, p.hangs = w.Now()+s.lasts(oneOf(w.Rand, 5*time.Millisecond, 2*t.Dead(), 2*t.Dead())), w.Rand.IntN(2) == 0
	case damage:
		p.damage(io)
	case lostDisks:
		s.loseMinority()
	}
	if f.Tear > 0 && io.Write && p.life != nil && p.life.deadline() < w.Now()+t.IO {
		f.Tear = 0
	}
	f.Latest = p.latest(io)
	return f
}

// latest keeps a write within the assumption that it lands before its host's
// leases may be taken.
func (p *path) latest(io sim.IO) func() time.Duration {
	const flight = time.Millisecond
	if l := p.life; l != nil {
		return func() time.Duration { return l.deadline() - flight }
	}
	// A claim is renewed at least every 3T.
	at := p.world.Now() + p.timeouts.Dead() - 4*p.timeouts.IO
	return func() time.Duration { return at }
}

// mayLandAnyTime picks the writes that the protocol survives however late they
// are: commits, and among hosts with the same timeouts, renewals.
func (p *path) mayLandAnyTime(io sim.IO) bool {
	if !io.Write || len(io.Bytes) != p.sectorSize {
		return false
	}
	l := ondisk.DecodeLeader(io.Bytes)
	return l.Magic == ondisk.ResourceMagic && l.Owner.Host != 0 || l.Magic == ondisk.DeltaMagic && l.Held() && p.alike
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
		if p.life != nil && p.life.member.Owner() == was.Owner && p.life.Context().Err() == nil && s.world.Rand.IntN(2) == 0 {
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
