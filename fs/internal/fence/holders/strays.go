package holders

import (
	"regexp"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
	"golang.org/x/sys/unix"
)

// A stray may be a holder's orphan although it has no tag: either it has overwritten that,
// or the holder had none to pass on, as when it was sent the descriptor. Where the record of
// births is lacking or has a gap, nothing tells for sure, so one that all the evidence fits is stopped.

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
	s.sources = append(s.sources, src)
	for _, g := range t.leases {
		if !t.stray {
			s.Found(g).Store(true)
		}
	}
}

// addVanished reports whether there is a lease of which no holder has been found. Its loss may be what ended them.
func (s *survey) addVanished() (added bool) {
	for _, g := range s.byTag {
		if s.Found(g).Load() || s.vanished[g.Tag] {
			continue
		}
		src := &source{Process: proc.Process{ID: g.Takers[1]}, birth: births.Of(g.Takers[1]), leases: []*Grant{g}, vanished: true, above: map[proc.ID]bool{}}
		for b := src.birth; b != nil; b = b.Parent {
			if s.isAlive(b) {
				src.above[s.seen[b.PID].ID] = true
			}
		}
		s.sources, s.vanished[g.Tag], added = append(s.sources, src), true, true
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

// strayedFrom returns the leases under which a process may have been started.
func (s *survey) strayedFrom(p *sighting) []*Grant {
	if !s.settling {
		return nil
	} else if births.Watch() != nil {
		return s.suspect(p, func(src *source) bool { return src.looksLikeStarterOf(p) || src.vanished && s.hasLoweredLimit(p) })
	} else if len(s.gaps) == 0 {
		return nil
	}
	leases := s.suspect(p, func(src *source) bool { return s.mayHideDescent(s.lasting, p, src) })
	if len(leases) > 0 && p.origin != nil {
		return leases
	}
	// Another's record may yet clear it, or the next look at its cgroup.
	s.blind = s.blind || len(s.suspect(p, func(src *source) bool { return s.mayHideDescent(s.gaps, p, src) })) > 0
	return nil
}

// suspect returns the leases of the sources that fit a process, if it can be their orphan.
func (s *survey) suspect(p *sighting, fits func(*source) bool) (leases []*Grant) {
	for _, src := range s.sources {
		if s.findAncestors(src); s.mayBeAdopted(p, src) && fits(src) {
			leases = append(leases, src.leases...)
		}
	}
	leases = slices.DeleteFunc(leases, func(g *Grant) bool { return p.Started()+proc.Tick <= g.Tag.time() || !g.maySignal(p.PID) })
	if len(leases) == 0 || hasShedTags(p.PID) {
		return nil
	}
	return leases
}

// looksLikeStarterOf is for a user's mount. A user can only lower limits.
func (src *source) looksLikeStarterOf(p *sighting) bool {
	if src.origin == nil || p.origin == nil {
		return false
	}
	for i, limit := range p.origin.limits {
		if limit > src.limits[i] || i == src.tagAt && isTag(limit) {
			return false
		}
	}
	return p.origin.cgroup == src.cgroup && (src.until == 0 || p.Started() <= src.until)
}

// hasLoweredLimit reports whether a process may have overwritten a tag, and has not inherited that limit from its parent.
func (s *survey) hasLoweredLimit(p *sighting) bool {
	parent := s.seen[p.Parent]
	for i := 0; p.origin != nil && i < len(tagLimits); i++ {
		limit := p.origin.limits[i]
		if limit != unix.RLIM_INFINITY && !isTag(limit) && parent != nil && parent.origin != nil && limit < parent.origin.limits[i] {
			return true
		}
	}
	return false
}

// mayHideDescent is for root's mount. PAM raises limits and changes the cgroup, so those tell
// little, but only the service manager starts a process in another service.
func (s *survey) mayHideDescent(gaps births.Gaps, p *sighting, src *source) bool {
	if service := p.origin.service(); service != "" && service != src.service() && !src.vanished {
		return false
	}
	gaps = gaps.Since(src.eldest())
	// An ancestor that has exited may have been the one to receive the descriptor.
	isOrphan := p.birth != nil && p.birth.At != 0 && !s.isAlive(p.birth.Parent)
	return gaps.Hide(p.ID, p.birth, s.isAlive) || src.wasSent && isOrphan && gaps.Hide(src.ID, src.birth, s.isAlive)
}

// eldest returns when the first of it and its leases' takers began. No earlier fork leads from one of them.
func (src *source) eldest() time.Duration {
	began := src.Started()
	for _, g := range src.leases {
		began = min(began, g.Takers[0].Started(), g.Takers[1].Started())
	}
	return began
}

// mayBeAdopted holds for a child of any of the holder's ancestors. /proc shows neither which of
// them adopt orphans, nor which children they have adopted.
func (s *survey) mayBeAdopted(p *sighting, src *source) bool {
	parent := s.parent(p)
	unknown := src.vanished && len(src.above) == 0
	return !src.above[p.ID] && (p.Parent == 1 || parent != nil && (unknown || src.above[parent.ID]))
}

func (s *survey) findAncestors(src *source) {
	if src.above == nil {
		src.above = map[proc.ID]bool{}
		for at := s.seen[src.Parent]; at != nil && !src.above[at.ID]; at = s.parent(at) {
			src.above[at.ID] = true
		}
	}
}
