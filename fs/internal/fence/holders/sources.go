package holders

import (
	"regexp"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// source is a holder as it was first seen.
type source struct {
	*origin
	proc.Process
	birth  *births.Birth
	leases []*Grant
	// tagAt is which of its limits had the tag of a lease, or -1.
	tagAt int
	// wasSent says that it has a descriptor, but not that lease's tag.
	wasSent bool
	// vanished says that it stands for holders that had all exited before any scan. Only births tell of it.
	vanished bool
	above    map[proc.ID]bool // its ancestors, from the first settling on
	// until is when it and its strays had all been tagged, or 0.
	until time.Duration
}

func (s *survey) addSource(p *sighting, t *tracked) {
	if !t.leases[0].maySignal(p.PID) {
		return
	}
	src := &source{origin: p.origin, Process: p.Process, birth: p.birth, leases: t.leases, tagAt: -1}
	if src.wasSent = t.untagged && slices.ContainsFunc(t.leases, p.holds); !t.untagged {
		src.tagAt = slices.Index(tagLimits[:], p.resource)
	}
	s.sources, t.source = append(s.sources, src), src
	s.widenSource(t)
}

// widenSource follows a change of a holder's leases.
func (s *survey) widenSource(t *tracked) {
	if t.source != nil {
		t.source.leases = t.leases
	}
	for _, g := range t.leases {
		if s.sourced[g.Tag] = s.sourced[g.Tag] || !t.stray; !t.stray && t.source != nil && t.source.origin != nil {
			s.Service(g).CompareAndSwap(0, checksum(t.source.service()))
		}
	}
}

// addVanished reports whether there is a lease of which no holder has been found. Its loss may be what ended them.
func (s *survey) addVanished() (added bool) {
	for _, g := range s.byTag {
		// Without births, another who has found a holder has had better evidence. With them, it may have known of no gap.
		if s.sourced[g.Tag] || births.Watch() != nil && s.Service(g).Load() != 0 {
			continue
		}
		src := &source{Process: proc.Process{ID: g.Takers[1]}, birth: births.Of(g.Takers[1]), leases: []*Grant{g}, vanished: true, above: map[proc.ID]bool{}}
		for b := src.birth; b != nil; b = b.Parent {
			if s.isAlive(b) {
				src.above[s.seen[b.PID].ID] = true
			}
		}
		s.sources, s.sourced[g.Tag], added = append(s.sources, src), true, true
	}
	return added
}

// closeSources follows a scan that has missed nobody.
func (t *Tracker) closeSources() {
	for _, src := range t.sources {
		if src.tagAt < 0 && src.until == 0 {
			src.until = shared.Now()
		}
	}
	t.sources = slices.DeleteFunc(t.sources, func(src *source) bool { return src.tagAt >= 0 && t.tracked[src.PID] == nil })
}

// origin is what a process passes on to its children, and they can hardly shed.
type origin struct {
	cgroup string
	limits [len(tagLimits)]uint64 // the hard ones
}

// readOrigin returns nil for one that is no holder itself, so long as births tell better.
func (p *sighting) readOrigin() *origin {
	if p.tag == 0 && len(p.files) == 0 && births.Watch() == nil && !births.Missed(0) {
		return nil
	}
	o := &origin{cgroup: proc.Cgroup(p.PID)}
	for i, resource := range tagLimits {
		o.limits[i] = proc.Limit(p.PID, resource).Max
	}
	return o
}

// inService matches the last of a process's cgroups, unless a scope or a slice comes after the service.
var inService = regexp.MustCompile(`([^\n]*\.service)(/[^.\n]*)?\n$`)

func (o *origin) service() string {
	if o != nil {
		if match := inService.FindStringSubmatch(o.cgroup); match != nil {
			return match[1]
		}
	}
	return ""
}

func (s *survey) findAncestors(src *source) {
	if src.above == nil {
		src.above = map[proc.ID]bool{}
		for at := s.seen[src.Parent]; at != nil && !src.above[at.ID]; at = s.parent(at) {
			src.above[at.ID] = true
		}
	}
}
