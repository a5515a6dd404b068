package holders

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// A stray may be a holder's orphan although it has no tag: either it has overwritten that,
// or the holder had none to pass on, as when it was sent the descriptor. Without a record
// of births nothing tells for sure, so one that all the evidence fits is stopped.

// origin is what a process passes on to its children, and they can hardly shed.
type origin struct {
	cgroup string
	limits [len(tagLimits)]uint64 // the hard ones
}

// originOf returns nil where births tell better.
func originOf(pid int) *origin {
	if births.Watch() == nil {
		return nil
	}
	o := &origin{cgroup: proc.Cgroup(pid)}
	for i, resource := range tagLimits {
		o.limits[i] = proc.Limit(pid, resource).Max
	}
	return o
}

// source is a holder as it was first seen.
type source struct {
	origin
	proc.Process
	leases []*Grant
	// tagAt is which of its limits had the tag of a lease, or -1.
	tagAt int
	above map[proc.ID]bool // its ancestors, from the first settling on
	// until is when it and its strays had all been tagged, or 0.
	until time.Duration
}

func (s *survey) addSource(p *sighting, t *tracked) {
	if p.origin == nil || !t.leases[0].maySignal(p.PID) {
		return
	}
	src := &source{origin: *p.origin, Process: p.Process, leases: t.leases, tagAt: -1}
	if !t.untagged {
		src.tagAt = slices.Index(tagLimits[:], p.resource)
	}
	s.sources = append(s.sources, src)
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

// strayedFrom returns the leases under which a process may have been started.
func (s *survey) strayedFrom(p *sighting) (leases []*Grant) {
	if !s.settling || p.origin == nil {
		return nil
	}
	for _, src := range s.sources {
		if s.findAncestors(src); src.mayHaveStarted(p) && s.mayBeAdopted(p, src) {
			leases = append(leases, src.leases...)
		}
	}
	leases = slices.DeleteFunc(leases, func(g *Grant) bool { return p.Started()+proc.Tick <= g.Tag.time() || !g.maySignal(p.PID) })
	if len(leases) == 0 || hasShedTags(p.PID) {
		return nil
	}
	return leases
}

func (src *source) mayHaveStarted(p *sighting) bool {
	for i, limit := range p.origin.limits {
		if limit > src.limits[i] || i == src.tagAt && isTag(limit) {
			return false
		}
	}
	return p.origin.cgroup == src.cgroup && (src.until == 0 || p.Started() <= src.until)
}

// mayBeAdopted holds for a child of any of the holder's ancestors. /proc shows neither which of
// them adopt orphans, nor which children they have adopted.
func (s *survey) mayBeAdopted(p *sighting, src *source) bool {
	parent := s.parent(p)
	return !src.above[p.ID] && (p.Parent == 1 || parent != nil && src.above[parent.ID])
}

func (s *survey) findAncestors(src *source) {
	if src.above == nil {
		src.above = map[proc.ID]bool{}
		for at := s.seen[src.Parent]; at != nil && !src.above[at.ID]; at = s.parent(at) {
			src.above[at.ID] = true
		}
	}
}
