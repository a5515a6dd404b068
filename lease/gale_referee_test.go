package lease

import (
	"encoding/binary"
	"errors"
	"fmt"
	"slices"
	"time"

	nlayout "github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/sim"
)

// ledger is what a gale's referee remembers.
type ledger struct {
	jobs      []*job
	histories map[string]*history
	owners    map[nlayout.Owner]*sim.Host
	epoch     int // counts restores of every disk
}

func newLedger() ledger {
	return ledger{histories: map[string]*history{}, owners: map[nlayout.Owner]*sim.Host{}}
}

// history is that of a name.
type history struct {
	token    uint64
	resource Resource // the last that was granted
	parent   Resource // of that, once it has been seen
	lives    int
	removals int      // that may have taken effect
	values   []string // what it may hold
	// unsure has a SetValue that has not succeeded, so for that host the value is old or new.
	unsure *tenure
}

// job is the work under one lease.
type job struct {
	*tenure
	lease  *Lease
	name   string
	shared bool
}

func (g *gale) history(name string) *history {
	if g.histories[name] == nil {
		g.histories[name] = &history{}
	}
	return g.histories[name]
}

func (g *gale) violate(rule, what string) {
	err := fmt.Errorf("%s: %s", rule, what)
	g.say("").Printf("VIOLATION of %v", err)
	g.world.Fail(err)
}

// active reports whether the job may be running: up to 8T + W after its host's last
// renewal, on the fastest clock that there can be.
func (j *job) active() bool {
	d := j.daemon
	limit := (&sim.Host{Drift: maxDrift}).TrueTime(d.timeouts.Dead()) - time.Microsecond
	return !d.stopped && d.world.Now() >= d.excusedUntil && d.host.TrueTime(j.grants.Term.Health().Age) < limit
}

// judged reports whether what the job reads and writes is promised.
func (j *job) judged() bool {
	d := j.daemon
	return j.active() && d.climate != paused && d.epoch == 0 && d.history(j.name).resource == j.lease.Resource()
}

func (g *gale) granted(j *job) {
	h, r, token := g.history(j.name), j.lease.Resource(), j.lease.Token()
	g.say(j.daemon.label).Printf("has %s (life %d, area %d) with token %d", j.name, r.r.Life, r.place().Offset, token)
	if g.grants++; !slices.Contains(g.jobs, j) {
		g.jobs = append(g.jobs, j)
	}
	if !j.active() {
		return
	}
	g.checkExclusion()
	if !j.shared {
		if token <= h.token || token >= 1<<53 {
			g.violate("tokens", fmt.Sprintf("%s has token %d for %s, after %d", j.daemon.label, token, j.name, h.token))
		}
		h.token = token
	}
	if !j.shared || h.unsure != j.tenure {
		h.unsure = nil
	}
	if r == h.resource || g.epoch > 0 {
		return
	} else if r.r.Life < h.resource.r.Life || h.lives > h.removals {
		g.violate("names", fmt.Sprintf("%s has life %d after %d; that makes %d, with %d removals", j.name, r.r.Life, h.resource.r.Life, h.lives+1, h.removals))
	}
	h.resource, h.parent, h.lives, h.values, h.unsure = r, Resource{}, h.lives+1, []string{""}, nil
}

func (g *gale) released(j *job) {
	g.say(j.daemon.label).Printf("releases %s", j.name)
	g.jobs = slices.DeleteFunc(g.jobs, func(o *job) bool { return o == j })
}

func (g *gale) checkExclusion() {
	for i, a := range g.jobs {
		for _, b := range g.jobs[:i] {
			if a.name == b.name && (!a.shared || !b.shared || a.lease.Resource() != b.lease.Resource()) && a.active() && b.active() {
				g.violate("exclusion", fmt.Sprintf("%s and %s both hold %s", a.daemon.label, b.daemon.label, a.name))
			}
		}
	}
}

func (j *job) propose(value string) {
	if h := j.daemon.history(j.name); j.judged() {
		h.values, h.unsure = append(h.values, value), j.tenure
	}
}

func (j *job) committed(value string) {
	if h := j.daemon.history(j.name); j.judged() {
		h.values, h.unsure = []string{value}, nil
	}
}

func (j *job) read(value string) {
	j.daemon.say(j.daemon.label).Printf("reads %q from %s", value, j.name)
	switch h := j.daemon.history(j.name); {
	case !j.judged():
	case !slices.Contains(h.values, value):
		j.daemon.violate("values", fmt.Sprintf("%s reads %q from %s, not one of %q", j.daemon.label, value, j.name, h.values))
	case h.unsure == nil:
		h.values = []string{value}
	}
}

// checkParent sees that a child's directory is there, and has been the same throughout.
func (j *job) checkParent() {
	d := j.daemon
	dir, err := d.ls.Lookup(galeDir)
	if h := d.history(j.name); !j.judged() {
		return
	} else if errors.Is(err, ErrNotFound) || err == nil && h.parent != (Resource{}) && h.parent != dir {
		d.violate("directories", fmt.Sprintf("%s has outlived its directory", j.name))
	} else if err == nil {
		h.parent = dir
	}
}

func (g *gale) checkListing(all []Resource) {
	for i := 1; i < len(all); i++ {
		if all[i].Name() == all[i-1].Name() {
			g.violate("names", fmt.Sprintf("%s is listed twice", all[i].Name()))
		}
	}
}

// landed sees that a heartbeat or a block has one writer, and never goes back.
func (g *gale) landed(from *sim.Device, off int64, old, new []byte) {
	slot, stamp, ok := g.stampOf(off, new)
	if g.trace != nil {
		g.say(from.Name).Printf("  %s", g.describe(g.linkOf(from), off, new))
	}
	if !ok || g.linkOf(from) == nil || g.epoch > 0 { // a copier's, or a restore's business
		return
	}
	if _, before, _ := g.stampOf(off, old); slices.Equal(old[:stampAt], new[:stampAt]) && stamp.Compare(before) < 0 {
		g.violate("slots", fmt.Sprintf("%s takes offset %d back from %v to %v", from.Name, off, before, stamp))
	}
	owner, writer := nlayout.Owner{Slot: slot, Generation: stamp.Generation}, g.linkOf(from).host
	if first := g.owners[owner]; first != nil && first != writer {
		g.violate("slots", fmt.Sprintf("%s is the second to own %+v", from.Name, owner))
	}
	g.owners[owner] = writer
}

// stampAt is where a sector's header ends, with its kind and its disk's ID.
const stampAt = 14

func (g *gale) stampOf(off int64, sector []byte) (slot int, s nlayout.Stamp, ok bool) {
	s = nlayout.Stamp{Generation: binary.LittleEndian.Uint64(sector[stampAt:]), Count: binary.LittleEndian.Uint64(sector[stampAt+8:])}
	switch size := int64(g.SectorSize); {
	case off >= g.HeartbeatAt(0) && off < g.KnockAt(0):
		return int((off - g.HeartbeatAt(0)) / size), s, true
	case off >= g.BlockAt(0, 0) && off < g.BlockAt(g.Areas(), 0):
		return int((off-g.BlockAt(0, 0))/size) % g.Slots(), s, true
	}
	return 0, s, false
}

func (g *gale) describe(l *link, off int64, sector []byte) string {
	disk, index := "new disk", int(off)/g.SectorSize-1
	if l != nil {
		disk = diskPath(l.disk)
	}
	decodes := func(r nlayout.Sectored) bool {
		return nlayout.IsNative(sector) && nlayout.Decode(r, nlayout.Address{Disk: binary.LittleEndian.Uint64(sector[stampAt-8:]), Offset: off}, sector) == nil
	}
	switch h, k, d, b := new(nlayout.Heartbeat), new(nlayout.Knock), new(nlayout.Door), new(nlayout.Block); {
	case off < g.KnockAt(0) && decodes(h):
		return fmt.Sprintf("%s heartbeat %d: %v state %d settings %v dead %v", disk, index, h.Stamp, h.State, h.Settings, h.Dead)
	case off < g.DoorAt(0) && decodes(k):
		return fmt.Sprintf("%s knock %d: %v", disk, index%g.Slots(), *k)
	case off < g.BlockAt(0, 0) && decodes(d):
		return fmt.Sprintf("%s door %d: %v", disk, index%g.Slots(), *d)
	case decodes(b):
		index = int(off-g.BlockAt(0, 0)) / g.SectorSize
		return fmt.Sprintf("%s area %d block %d: %v mode %d ballot %d mark %d ticket %d record %v", disk, index/g.Slots(), index%g.Slots(), b.Stamp, b.Mode, b.Ballot, b.Mark, b.Ticket, b.Record)
	}
	return fmt.Sprintf("%s offset %d", disk, off)
}
