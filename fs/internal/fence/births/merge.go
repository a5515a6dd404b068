package births

import (
	"cmp"
	"math"
	"slices"
	"time"
)

// past is a record in the form in which one process hands it to another.
type past struct {
	Until  time.Duration
	Gaps   Gaps
	Births []listed // each after its parent
}

// listed is a Birth. Its parent is whichever had that PID at ParentAt.
type listed struct {
	PID, Parent                int // -1 for none
	At, Met, Checked, ParentAt time.Duration
	theirs                     bool
}

// list leaves out those that only their children's forks tell of.
func (r *record) list() (all []listed) {
	done := map[*Birth]bool{nil: true}
	var add func(*Birth)
	add = func(b *Birth) {
		if done[b] {
			return
		}
		done[b] = true
		add(b.Parent)
		l := listed{PID: b.PID, Parent: -1, At: b.At, Met: b.met, Checked: b.checked, ParentAt: b.At}
		if b.Parent != nil {
			l.Parent = b.Parent.PID
		} else if !b.listed {
			return
		}
		if b.depth == maxDepth { // its Parent may have gone long before
			l.ParentAt = min(b.At, b.Parent.met+forkTime)
		}
		all = append(all, l)
	}
	for _, b := range r.latest {
		add(b)
	}
	return all
}

// merge adds another's past to the record, and reports whether that has filled any gap.
func (r *record) merge(p past) (filled bool) {
	gaps := r.gaps.within(append(p.Gaps, Gap{p.Until, math.MaxInt64}))
	if slices.Equal(gaps, r.gaps) {
		return false
	}
	// A parent in one may have been born in the other's gap, so every birth finds its parent anew.
	all := r.list()
	for _, l := range p.Births {
		l.theirs = true
		all = append(all, l)
	}
	slices.SortStableFunc(all, func(a, b listed) int { return cmp.Compare(a.At, b.At) })
	byPID := map[int][]*Birth{}
	r.gaps, r.latest = gaps, map[int]*Birth{}
	keep := func(b *Birth) *Birth {
		byPID[b.PID], r.latest[b.PID] = append(byPID[b.PID], b), b
		return b
	}
	parentOf := func(l listed) *Birth {
		for _, b := range slices.Backward(byPID[l.Parent]) {
			if b.At <= l.ParentAt {
				return b
			}
		}
		if l.Parent < 0 {
			return nil
		}
		return keep(&Birth{PID: l.Parent, met: l.At})
	}
	unpaired := map[int]listed{} // the latest with each PID, until the other record has told of it too
	for _, l := range all {
		if first, ok := unpaired[l.PID]; ok && l.repeats(first) {
			r.latest[l.PID].checked = max(first.Checked, l.Checked)
			delete(unpaired, l.PID)
		} else {
			keep(childOf(parentOf(l), Birth{PID: l.PID, At: l.At, met: l.Met, checked: l.Checked, listed: l.At == 0}))
			unpaired[l.PID] = l
		}
	}
	return true
}

// repeats allows for two records to date a fork slightly differently.
func (l listed) repeats(first listed) bool {
	return l.theirs != first.theirs && l.Parent == first.Parent && (l.At == 0) == (first.At == 0) && l.At-first.At < forkTime
}
