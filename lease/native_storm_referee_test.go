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

// nativeReferee is what a native storm's referee remembers.
type nativeReferee struct {
	jobs      []*job
	histories map[string]*history
	owners    map[nlayout.Owner]*sim.Host
	epoch     int // counts restores of every disk
}

func newNativeReferee() nativeReferee {
	return nativeReferee{histories: map[string]*history{}, owners: map[nlayout.Owner]*sim.Host{}}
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
	unsure *membership
}

// job is the work under one lease.
type job struct {
	*membership
	lease  *Lease
	name   string
	shared bool
}

func (s *nativeStorm) history(name string) *history {
	if s.histories[name] == nil {
		s.histories[name] = &history{}
	}
	return s.histories[name]
}

func (s *nativeStorm) violate(rule, what string) {
	err := fmt.Errorf("%s: %s", rule, what)
	s.say("").Printf("VIOLATION of %v", err)
	s.world.Fail(err)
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
	return j.active() && d.scenario != paused && d.epoch == 0 && d.history(j.name).resource == j.lease.Resource()
}

func (s *nativeStorm) granted(j *job) {
	h, r, token := s.history(j.name), j.lease.Resource(), j.lease.Token()
	s.say(j.daemon.label).Printf("has %s (life %d, area %d) with token %d", j.name, r.r.Life, r.place().Offset, token)
	if s.grants++; !slices.Contains(s.jobs, j) {
		s.jobs = append(s.jobs, j)
	}
	if !j.active() {
		return
	}
	s.checkExclusion()
	if !j.shared {
		if token <= h.token || token >= 1<<53 {
			s.violate("tokens", fmt.Sprintf("%s has token %d for %s, after %d", j.daemon.label, token, j.name, h.token))
		}
		h.token = token
	}
	if !j.shared || h.unsure != j.membership {
		h.unsure = nil
	}
	if r == h.resource || s.epoch > 0 {
		return
	} else if r.r.Life < h.resource.r.Life || h.lives > h.removals {
		s.violate("names", fmt.Sprintf("%s has life %d after %d; that makes %d, with %d removals", j.name, r.r.Life, h.resource.r.Life, h.lives+1, h.removals))
	}
	h.resource, h.parent, h.lives, h.values, h.unsure = r, Resource{}, h.lives+1, []string{""}, nil
}

func (s *nativeStorm) released(j *job) {
	s.say(j.daemon.label).Printf("releases %s", j.name)
	s.jobs = slices.DeleteFunc(s.jobs, func(o *job) bool { return o == j })
}

func (s *nativeStorm) checkExclusion() {
	for i, a := range s.jobs {
		for _, b := range s.jobs[:i] {
			if a.name == b.name && (!a.shared || !b.shared || a.lease.Resource() != b.lease.Resource()) && a.active() && b.active() {
				s.violate("exclusion", fmt.Sprintf("%s and %s both hold %s", a.daemon.label, b.daemon.label, a.name))
			}
		}
	}
}

func (j *job) propose(value string) {
	if h := j.daemon.history(j.name); j.judged() {
		h.values, h.unsure = append(h.values, value), j.membership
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
	dir, err := d.ls.Lookup(stormDir)
	if h := d.history(j.name); !j.judged() {
		return
	} else if errors.Is(err, ErrNotFound) || err == nil && h.parent != (Resource{}) && h.parent != dir {
		d.violate("directories", fmt.Sprintf("%s has outlived its directory", j.name))
	} else if err == nil {
		h.parent = dir
	}
}

func (s *nativeStorm) checkListing(all []Resource) {
	for i := 1; i < len(all); i++ {
		if all[i].Name() == all[i-1].Name() {
			s.violate("names", fmt.Sprintf("%s is listed twice", all[i].Name()))
		}
	}
}

// landed sees that a heartbeat or a block has one writer, and never goes back.
func (s *nativeStorm) landed(from *sim.Device, off int64, old, new []byte) {
	slot, stamp, ok := s.stampOf(off, new)
	if s.trace != nil {
		s.say(from.Name).Printf("  %s", s.describe(s.linkOf(from), off, new))
	}
	if !ok || s.linkOf(from) == nil || s.epoch > 0 { // a copier's, or a restore's business
		return
	}
	if _, before, _ := s.stampOf(off, old); slices.Equal(old[:stampAt], new[:stampAt]) && stamp.Compare(before) < 0 {
		s.violate("slots", fmt.Sprintf("%s takes offset %d back from %v to %v", from.Name, off, before, stamp))
	}
	owner, writer := nlayout.Owner{Slot: slot, Generation: stamp.Generation}, s.linkOf(from).host
	if first := s.owners[owner]; first != nil && first != writer {
		s.violate("slots", fmt.Sprintf("%s is the second to own %+v", from.Name, owner))
	}
	s.owners[owner] = writer
}

// stampAt is where a sector's header ends, with its kind and its disk's ID.
const stampAt = 14

func (s *nativeStorm) stampOf(off int64, sector []byte) (slot int, stamp nlayout.Stamp, ok bool) {
	stamp = nlayout.Stamp{Generation: binary.LittleEndian.Uint64(sector[stampAt:]), Count: binary.LittleEndian.Uint64(sector[stampAt+8:])}
	switch size := int64(s.SectorSize); {
	case off >= s.HeartbeatAt(0) && off < s.KnockAt(0):
		return int((off - s.HeartbeatAt(0)) / size), stamp, true
	case off >= s.BlockAt(0, 0) && off < s.BlockAt(s.Areas(), 0):
		return int((off-s.BlockAt(0, 0))/size) % s.Slots(), stamp, true
	}
	return 0, stamp, false
}

func (s *nativeStorm) describe(l *link, off int64, sector []byte) string {
	disk, index := "new disk", int(off)/s.SectorSize-1
	if l != nil {
		disk = diskPath(l.disk)
	}
	decodes := func(r nlayout.Sectored) bool {
		return nlayout.IsNative(sector) && nlayout.Decode(r, nlayout.Address{Disk: binary.LittleEndian.Uint64(sector[stampAt-8:]), Offset: off}, sector) == nil
	}
	switch h, k, d, b := new(nlayout.Heartbeat), new(nlayout.Knock), new(nlayout.Door), new(nlayout.Block); {
	case off < s.KnockAt(0) && decodes(h):
		return fmt.Sprintf("%s heartbeat %d: %v state %d settings %v dead %v", disk, index, h.Stamp, h.State, h.Settings, h.Dead)
	case off < s.DoorAt(0) && decodes(k):
		return fmt.Sprintf("%s knock %d: %v", disk, index%s.Slots(), *k)
	case off < s.BlockAt(0, 0) && decodes(d):
		return fmt.Sprintf("%s door %d: %v", disk, index%s.Slots(), *d)
	case decodes(b):
		index = int(off-s.BlockAt(0, 0)) / s.SectorSize
		return fmt.Sprintf("%s area %d block %d: %v mode %d ballot %d mark %d ticket %d record %v", disk, index/s.Slots(), index%s.Slots(), b.Stamp, b.Mode, b.Ballot, b.Mark, b.Ticket, b.Record)
	}
	return fmt.Sprintf("%s offset %d", disk, off)
}
