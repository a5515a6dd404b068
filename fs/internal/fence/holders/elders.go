package holders

import (
	"os"
	"slices"

	"github.com/leasefs/leasefs/fs/internal/proc"
)

// An elder is a descendant of a taker from before the grant, such as a worker in its pool.
// It has inherited no tag, so without a record of births its orphans could not be found.
// It gets a step below the grant's tag, which counts only while the taker is a holder.

// elderTag returns the tag for the elders of a lease's taker.
func (t Tag) elderTag() Tag { return t.owner() - (tagStride - elder) }

func (t Tag) isElderTag() bool { return t%tagStride == elder }

// tagElders tags each before it lists that one's children, so that none is born in between.
// One that cannot be tagged is still found as a descendant.
func (l *Lineage) tagElders(g *Grant) {
	tag, others := g.Tag.elderTag(), map[Tag][]Tag{}
	for pids := proc.AllChildren(g.Takers[1].PID); len(pids) > 0; pids = pids[1:] {
		pid := pids[0]
		if pid == os.Getpid() || hasShedTags(pid) {
			continue
		}
		was := labelOf(pid, l.prefix)
		kept, known := others[was.tag]
		if !known {
			kept = l.besideElderTag(g, was.tag)
			others[was.tag] = kept
		}
		if len(kept) == 0 && (was.tag == 0 || was.tag > tag) {
			_ = l.apply(pid, was, tag, was.cause)
		} else if !slices.Contains(kept, g.Tag) {
			_ = l.replace(pid, was, was.cause, append(slices.Clip(kept), tag))
		}
		pids = append(pids, proc.AllChildren(pid)...)
	}
}

// besideElderTag returns the nearest tags that an elder has to keep. The new one leads
// to those of the same taker's earlier leases, if it still has them.
func (l *Lineage) besideElderTag(g *Grant, had Tag) []Tag {
	kept := l.nearest(nil, had)
	return slices.DeleteFunc(kept, func(tag Tag) bool { return tag.isElderTag() && l.read(tag).Takers[1] == g.Takers[1] })
}

// underTakers returns the leases of which a process is an elder, or was started by one,
// and whose takers are holders.
func (s *survey) underTakers(p *sighting) []*Grant {
	return slices.DeleteFunc(slices.Clone(s.trace(p.tag).elderOf), func(g *Grant) bool {
		return !slices.ContainsFunc(g.Takers[:], func(taker proc.ID) bool {
			t := s.recorded(taker.PID)
			return t != nil && t.ID == taker && t.permitted
		})
	})
}
