package holders

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/births"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// A stray may be a holder's orphan although it has no tag: either it has overwritten that,
// or the holder had none to pass on, as when it was sent the descriptor. Where the record of
// births is lacking or has a gap, nothing tells for sure, so one that all the evidence fits is stopped.

// strayedFrom returns the leases under which a process may have been started.
func (s *survey) strayedFrom(p *sighting) []*Grant {
	if !s.settling {
		return nil
	} else if births.Watch() != nil {
		return s.suspect(p, func(src *source) bool { return s.looksLikeStartedBy(p, src) })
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
		if s.findAncestors(src); fits(src) && s.mayBeAdopted(p, src) {
			leases = append(leases, src.leases...)
		}
	}
	leases = slices.DeleteFunc(leases, func(g *Grant) bool { return p.Started()+proc.Tick <= g.Tag.time() || !g.maySignal(p.PID) })
	if len(leases) == 0 || hasShedTags(p.PID) {
		return nil
	}
	return leases
}

// looksLikeStartedBy is for a user's mount. A user can only lower limits.
func (s *survey) looksLikeStartedBy(p *sighting, src *source) bool {
	if p.origin == nil || p.origin.limits[0] > src.limits[0] || p.origin.limits[1] > src.limits[1] {
		return false
	} else if src.tagAt < 0 {
		return p.origin.cgroup == src.cgroup && (src.until == 0 || p.Started() <= src.until)
	}
	limit, parent := p.origin.limits[src.tagAt], s.seen[p.Parent]
	inherited := parent != nil && s.takers[parent.PID] == nil && parent.origin != nil && parent.origin.limits[src.tagAt] == limit
	return !isTag(limit) && !inherited && !p.isInOtherService(src)
}

// isInOtherService clears a process: only the service manager starts one there.
func (p *sighting) isInOtherService(src *source) bool {
	return p.origin != nil && p.origin.service != 0 && p.origin.service != src.service
}

// mayHideDescent is for root's mount. PAM raises limits and changes the cgroup, so those tell little.
func (s *survey) mayHideDescent(gaps births.Gaps, p *sighting, src *source) bool {
	if p.isInOtherService(src) {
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

// mayBeAdopted holds for a child of any of the holder's ancestors, or of a container's init. /proc
// shows neither which of them adopt orphans, nor which children they have adopted.
func (s *survey) mayBeAdopted(p *sighting, src *source) bool {
	switch parent := s.parent(p); {
	case src.above[p.ID]:
		return false
	case p.Parent == 1, parent != nil && (src.above[parent.ID] || src.moreAbove && parent.Start <= src.Start):
		return true
	case p.origin != nil && p.origin.namespace == ownNamespace():
		return false
	case p.origin != nil && p.origin.namespace != src.namespace && births.Watch() == nil:
		return false // a gap alone is too little evidence against every container
	}
	if _, known := s.inits[p.Parent]; !known {
		status, _ := proc.ReadStatus(p.Parent)
		s.inits[p.Parent] = status.IsInit()
	}
	return s.inits[p.Parent]
}
