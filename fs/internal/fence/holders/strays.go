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
		return s.suspect(p, func(src *source) bool { return src.looksLikeStarterOf(p) })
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
	if p.origin == nil {
		return false
	}
	for i, limit := range p.origin.limits {
		if limit > src.limits[i] || i == src.tagAt && isTag(limit) {
			return false
		}
	}
	return p.origin.cgroup == src.cgroup && (src.until == 0 || p.Started() <= src.until)
}

// mayHideDescent is for root's mount. PAM raises limits and changes the cgroup, so those tell
// little, but only the service manager starts a process in another service.
func (s *survey) mayHideDescent(gaps births.Gaps, p *sighting, src *source) bool {
	if p.origin != nil && p.origin.service != 0 && p.origin.service != src.service {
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

// mayBeAdopted holds for a child of any of the holder's ancestors, or of its PID namespace's init. /proc
// shows neither which of them adopt orphans, nor which children they have adopted.
func (s *survey) mayBeAdopted(p *sighting, src *source) bool {
	switch parent := s.parent(p); {
	case src.above[p.ID]:
		return false
	case p.Parent == 1, parent != nil && (src.above[parent.ID] || src.moreAbove && parent.Start <= src.Start):
		return true
	case src.namespace == ownNamespace() || p.origin != nil && p.origin.namespace != src.namespace:
		return false
	}
	status, _ := proc.ReadStatus(p.Parent)
	return status.IsInit()
}
