package holders

import (
	"maps"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// source is a holder as it was first seen, or else a taker as it was at the grant.
type source struct {
	*origin
	proc.Process
	birth  *births.Birth
	leases []*Grant
	// tagAt is which of its limits had the tag of a lease, or -1.
	tagAt int
	// wasSent says that it has a descriptor, but not that lease's tag.
	wasSent bool
	above   map[proc.ID]bool // its ancestors, from the first settling on
	// moreAbove says that any older process may be another.
	moreAbove bool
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
		s.sourced[g.Tag] = s.sourced[g.Tag] || !t.stray
	}
}

// addVanished has the taker stand for the holders of each lease that has none left, and reports
// whether there is such a lease. Its loss may be what ended them.
func (s *survey) addVanished() (added bool) {
	for _, g := range s.byTag {
		if s.sourced[g.Tag] {
			continue
		}
		s.sources, s.sourced[g.Tag], added = append(s.sources, s.takerOf(g)), true, true
	}
	return added
}

func (s *survey) takerOf(g *Grant) *source {
	taker := g.Takers[1]
	src := &source{origin: &g.from.origin, Process: proc.Process{ID: taker}, birth: births.Of(taker), leases: []*Grant{g}, tagAt: g.from.tagAt}
	src.above = map[proc.ID]bool{}
	for b := src.birth; b != nil; b = b.Parent {
		if s.isAlive(b) {
			src.above[s.seen[b.PID].ID] = true
		}
	}
	for _, pid := range g.from.ancestors {
		if p := s.seen[int(pid)]; p != nil && p.Start <= taker.Start {
			maps.Copy(src.above, s.lineFrom(p.PID))
		}
	}
	src.moreAbove = len(src.above) == 0 || !slices.Contains(g.from.ancestors[:], 0)
	return src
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

func (s *survey) findAncestors(src *source) {
	if src.above == nil {
		src.above = s.lineFrom(src.Parent)
	}
}

// lineFrom returns a process and its ancestors.
func (s *survey) lineFrom(pid int) map[proc.ID]bool {
	line := map[proc.ID]bool{}
	for at := s.seen[pid]; at != nil && !line[at.ID]; at = s.parent(at) {
		line[at.ID] = true
	}
	return line
}
