package lease

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// referee knows the truth that no host does. What it judges changes only when a
// write begins or lands, or a call returns, and it looks at each of those.
type referee struct {
	processes []*process // those that run
	lives     []*life
	uses      []*use
	overdue   bool // a write to a slot may land after its host has been taken for dead
	twins     bool // that has made two lives of one generation
	tokens    map[string]uint64
	owners    map[instance]ondisk.Owner
	listedAt  map[string]time.Duration // when each name was last made
	values    map[string][]string      // those that each value block may hold
}

// instance is one run of consensus.
type instance struct {
	name   string
	offset int64
	lver   uint64
}

// use is one caller's dealings with a name, from its call to its release.
type use struct {
	life         *life
	name         string
	options      AcquireOptions
	began, ended time.Duration

	shared, everExclusive      bool
	waited, granted, holding   bool
	deleting, request, refused bool
	unsure                     bool // its last write of the value may still land
	overtaken                  bool // another has the lease, and its job is about to be stopped
	cutShort                   bool // its host left, perhaps just as it had won
	gaveUp                     bool // its deletion failed, but may have left a tombstone
}

func (s *storm) violate(rule, what string) {
	err := fmt.Errorf("%s: %s", rule, what)
	s.log("", fmt.Sprintf("VIOLATION of %v", err))
	s.world.Fail(err)
}

// deadline is the true time until which the host's holders may run: 8T + W after
// its last renewal, on the fastest clock that there can be.
func (l *life) deadline() time.Duration {
	p := l.process
	renewed := p.world.Now() - p.host.TrueTime(l.member().Health().Age)
	return renewed + (&sim.Host{Drift: maxDrift}).TrueTime(p.timeouts.Dead()) - time.Microsecond
}

func (l *life) inTime() bool { return l.process.world.Now() < l.deadline() }

func (l *life) String() string {
	return fmt.Sprintf("%s (host %d, generation %d)", l.process.label, l.member().Owner().Host, l.member().Owner().Generation)
}

// active reports whether the job may be running. One on a crashed or frozen
// host is stopped only by its deadline.
func (u *use) active() bool { return u.holding && u.life.inTime() && !u.overtaken }

func (s *storm) joined(l *life) {
	s.log(l.process.label, fmt.Sprintf("has joined: %v", l))
	for _, other := range s.lives {
		busy := other.Context().Err() == nil || slices.ContainsFunc(s.uses, func(u *use) bool { return u.life == other && u.holding })
		if other.member().Owner().Host == l.member().Owner().Host && busy && other.inTime() {
			s.violate("one host per host ID", fmt.Sprintf("%v has joined while %v may run", l, other))
		}
	}
	if slices.ContainsFunc(s.lives, func(other *life) bool { return other.member().Owner() == l.member().Owner() }) {
		if s.twins = true; !s.overdue && !s.restored {
			s.violate("one host per host ID", fmt.Sprintf("%v has a generation that was used before", l))
		}
	}
	s.lives = append(s.lives, l)
}

func (s *storm) beginUse(l *life, name string, o AcquireOptions) *use {
	u := &use{life: l, name: name, shared: o.Shared, everExclusive: !o.Shared, began: s.world.Now(), ended: math.MaxInt64}
	o.Waiting = func() { u.waited = true }
	o.Requested = func(bool) {
		if !slices.ContainsFunc(s.uses, func(r *use) bool { return r.request && r.overlaps(u) }) {
			s.violate("requests", fmt.Sprintf("%v is asked for %s, which nobody has requested of it", l, name))
		}
	}
	u.options, s.uses = o, append(s.uses, u)
	return u
}

func (s *storm) beginRequest(name string) *use {
	u := s.beginUse(nil, name, AcquireOptions{NoWait: true})
	u.request = true
	return u
}

func (s *storm) endUse(u *use, err error) {
	u.cutShort = errors.Is(err, ErrNotJoined)
	_, u.refused = errors.AsType[*HeldError](err)
	if u.refused {
		s.checkPrompt(u)
	}
	if u.ended = s.world.Now(); u.refused && !u.options.NoWait {
		s.violate("waiting", fmt.Sprintf("%v waited for %s, and was told %v", u.life, u.name, err))
	}
}

// checkPrompt sees that a try has not waited for a holder, as some take seconds.
// It may wait for a waiter's sign of life, and so may each try ahead of it.
func (s *storm) checkPrompt(u *use) {
	limit := time.Duration(u.life.process.callers) * 500 * time.Millisecond
	if took := s.world.Now() - u.began; s.faultless() && u.options.NoWait && !u.granted && took > limit {
		s.violate("honest tries", fmt.Sprintf("%v took %v over a try for %s", u.life, took, u.name))
	}
}

func (u *use) overlaps(o *use) bool {
	return u != o && u.name == o.name && u.began <= o.ended && o.began <= u.ended
}

func (s *storm) granted(u *use, l *Lease) {
	token := l.Token()
	s.grants++
	s.log(u.life.process.label, fmt.Sprintf("HOLDS %s, token %d", u.name, token))
	s.checkPrompt(u)
	if u.granted, u.holding = true, true; u.life.member().Health().Age >= u.life.member().Timeouts.Fail() {
		s.violate("grants", fmt.Sprintf("%v got %s with no renewal for 8T", u.life, u.name))
	}
	listed := u.name == mirrored || s.listed(l.Resource().place().Offset/align) == u.name
	if s.excuseOverlaps(u, token, listed); u.overtaken {
		return
	}
	if !listed {
		s.violate("one resource per name", fmt.Sprintf("%v got %s, which the index does not list there", u.life, u.name))
	}
	for _, o := range s.uses {
		if o.name == u.name {
			o.gaveUp = false // no lease follows a tombstone, so it left none
		}
		if o != u && o.name == u.name && !(o.shared && u.shared) && o.active() {
			s.violate("no conflicting holders", fmt.Sprintf("%v got %s while %v holds it", u.life, u.name, o.life))
		}
	}
	switch {
	case u.shared != (token == 0):
		s.violate("tokens", fmt.Sprintf("%v holds %s, shared %v, with token %d", u.life, u.name, u.shared, token))
	case u.shared:
	case token <= s.tokens[u.name]:
		s.violate("tokens", fmt.Sprintf("%v got token %d for %s, after %d", u.life, token, u.name, s.tokens[u.name]))
	default:
		s.tokens[u.name] = token
		s.decided(instance{u.name, l.Resource().place().Offset, token}, u.life.member().Owner())
	}
}

func (s *storm) decided(i instance, owner ondisk.Owner) {
	if earlier, ok := s.owners[i]; ok && earlier != owner {
		s.violate("one owner per lver", fmt.Sprintf("lver %d of %s went to %v, and now to %v", i.lver, i.name, earlier, owner))
	}
	s.owners[i] = owner
}

func (s *storm) checkValue(u *use, value string) {
	if u.suspect() || s.restored {
		return
	}
	if u.active() && !slices.Contains(s.values[u.name], value) {
		s.violate("values", fmt.Sprintf("%v read %q from %s, which has one of %q", u.life, value, u.name, s.values[u.name]))
	} else if u.active() && !u.unsure {
		s.values[u.name] = []string{value} // a write that was in doubt may not take effect later
	}
}

// judgeTries wants a reason for each "held" of a storm without faults: a caller
// that held the lease in a conflicting mode, waited for it, or was deleting it.
func (s *storm) judgeTries() {
	for _, u := range s.uses {
		reason := func(o *use) bool {
			return o.overlaps(u) && (o.waited || (o.granted || o.cutShort || !o.options.NoWait) && (o.everExclusive || !u.options.Shared))
		}
		if u.refused && s.faultless() && !slices.ContainsFunc(s.uses, reason) {
			s.violate("honest tries", fmt.Sprintf("%v was told at %v that %s was held", u.life, u.ended, u.name))
		}
	}
}

func (s *storm) watchDisks() {
	s.tokens, s.owners, s.values = map[string]uint64{}, map[instance]ondisk.Owner{}, map[string][]string{}
	s.listedAt = map[string]time.Duration{}
	for i, disk := range s.disks {
		disk.Landed = func(from *sim.Device, off int64, old, sector []byte) {
			if s.trace != nil && !(ondisk.Blank(old) && ondisk.Blank(sector)) {
				s.log(from.Name, fmt.Sprintf("  landed: %s", s.describe(i, sim.IO{Write: true, Offset: off, Bytes: sector})))
			}
			if i == 0 && off < align {
				s.blindDisplaced(old, sector)
			} else if i == 0 && off == align+int64(s.sectorSize) {
				s.checkEntries(from, old, sector)
			} else if off%align == 0 && ondisk.Magic(sector) == ondisk.ResourceMagic {
				if l := ondisk.DecodeLeader(sector); l.Owner.Host != 0 {
					s.decided(instance{l.Name, off, l.Lver}, l.Owner)
				}
			}
		}
	}
}

func (s *storm) entries(sector []byte) []string {
	names := make([]string, s.areas)
	for i := range names {
		names[i] = ondisk.DecodeEntry(sector[i*ondisk.EntrySize:]).Name
	}
	return names
}

// listed returns the name that the index has for an area.
func (s *storm) listed(area int64) string {
	return s.entries(s.disks[0].Sector(align + int64(s.sectorSize)))[area-rindex.FirstArea]
}

func (s *storm) checkEntries(from *sim.Device, old, sector []byte) {
	before, after := s.entries(old), s.entries(sector)
	for i, name := range after {
		gone := before[i]
		switch {
		case name != "" && slices.Index(after, name) != i:
			s.violate("one resource per name", fmt.Sprintf("%s has put %s in the index twice", from.Name, name))
		case name == gone:
		case gone == "":
			s.values[name], s.listedAt[name] = []string{""}, s.world.Now()
		case name != "" || !slices.ContainsFunc(s.uses, func(u *use) bool { return u.deleting && u.name == gone && u.ended >= s.listedAt[gone] }):
			s.violate("one resource per name", fmt.Sprintf("%s has taken %s out of the index, which nobody was deleting", from.Name, gone))
		case slices.ContainsFunc(s.uses, func(u *use) bool { return u.name == gone && u.active() && !s.overtake(u) }):
			s.violate("no conflicting holders", fmt.Sprintf("%s has deleted %s while it is held", from.Name, gone))
		default:
			s.endDeletions(gone)
		}
	}
}

// endDeletions extends an interrupted deletion to now, when somebody has finished it.
func (s *storm) endDeletions(name string) {
	for _, u := range s.uses {
		if u.gaveUp && u.name == name {
			u.gaveUp, u.ended = false, s.world.Now()
		}
	}
}

// holdsArea reports whether the engine has an area of the lockspace's disk exclusively.
func (l *life) holdsArea(area int64) bool {
	return l.grants.HoldsExclusively(quorum.Disk{Device: l.process.device, Offset: area * align})
}

// checkWrite sees that a host writes only what is its own to write, and in time.
func (s *storm) checkWrite(p *path, io sim.IO) {
	const indexArea, indexLease = 1, 2
	l, area, sector := p.life, io.Offset/align, int(io.Offset%align)/s.sectorSize
	single, allowed := len(io.Bytes) == s.sectorSize, false
	switch {
	case p.disk == 0 && area == 0:
		id := ondisk.DecodeLeader(io.Bytes).Owner.Host
		tidies := !s.faultless()
		allowed = single && id == uint64(sector+1) && (l == nil || id == l.member().Owner().Host || tidies) && (p.id == 0 || id == uint64(p.id))
	case p.disk > 0 && io.Offset == align-int64(s.sectorSize):
		allowed = single // a member mark needs no lease
	case p.disk == 0 && area == indexLease && sector >= ondisk.HeadSectors(s.hostIDs):
		allowed = single && ondisk.DecodeWitness(io.Bytes).Machine == p.host.Machine()
	case l == nil || l.member().Health().Age >= p.timeouts.Fail():
	case p.disk == 0 && area == indexArea:
		allowed = l.holdsArea(indexLease)
	case p.disk == 0 && area >= rindex.FirstArea && l.holdsArea(indexLease) && (s.listed(area) == "" || p.pausedUntil > 0 && single):
		allowed = true // it is making or clearing a resource
	case sector == 0:
		allowed = single && ondisk.DecodeLeader(io.Bytes).Writer == l.member().Owner()
	case sector >= ondisk.LVBSector:
		// A winner that settles the value has not been granted the lease yet.
		b, _ := ondisk.DecodeBlock(p.disks[0].Sector(area*align + int64(ondisk.BlockSector(l.member().Owner().Host)*s.sectorSize)))
		allowed = single && (b.Journal.Writer == l.member().Owner() && b.Value.Owner == l.member().Owner() || s.restored)
	default:
		allowed = single && (sector == ondisk.RequestSector || sector == ondisk.BlockSector(l.member().Owner().Host))
	}
	if !allowed {
		s.violate("own sectors only", fmt.Sprintf("%s begins a %s", p.label, s.describe(p.disk, io)))
	}
}

// describe puts an I/O into words.
func (s *storm) describe(disk int, io sim.IO) string {
	if s.trace == nil {
		return "write"
	}
	area, sector := io.Offset/align, int(io.Offset%align)/s.sectorSize
	where := fmt.Sprintf("disk %d area %d sector %d", disk, area, sector)
	l := ondisk.DecodeLeader(io.Bytes)
	switch {
	case !io.Write:
		return fmt.Sprintf("read of %s+%d", where, len(io.Bytes)/s.sectorSize)
	case l.Magic == ondisk.DeltaMagic:
		return fmt.Sprintf("write of slot %d: generation %d, timestamp %d, T %d, W %d", l.Owner.Host, l.Owner.Generation, l.Timestamp, l.IOTimeout, ondisk.DecodeSlot(io.Bytes).FenceTimeout)
	case l.Magic == ondisk.ResourceMagic || l.Magic == ondisk.ClearedMagic:
		return fmt.Sprintf("write of %s, leader of %s: lver %d, owner %v, held %v, writer %v, cleared %v", where, l.Name, l.Lver, l.Owner, l.Held(), l.Writer, l.Magic == ondisk.ClearedMagic)
	case disk == 0 && area == 1 && sector == 0:
		return "write of the index's header"
	case disk == 0 && area == 1 && sector == 1:
		return fmt.Sprintf("write of the index: %q", s.entries(io.Bytes))
	case sector >= 2 && sector < ondisk.HeadSectors(s.hostIDs):
		b, _ := ondisk.DecodeBlock(io.Bytes)
		return fmt.Sprintf("write of %s, dblock of %d: lver %d, mbal %d, bal %d for %v, released %v, shared %v, ticket %d, passed %d, journal %v",
			where, sector-1, b.Lver, b.Mbal, b.Bal, b.Value.Owner, b.Released, b.Shared, b.Queue.Ticket, b.Queue.Passed, b.Journal)
	}
	return "write of " + where
}
