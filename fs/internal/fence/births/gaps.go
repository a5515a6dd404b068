package births

import (
	"cmp"
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// maxGaps is how many are kept apart. The oldest merge.
const maxGaps = 64

// Gap is a time, since the boot, in which forks may have gone unrecorded.
type Gap struct{ From, To time.Duration }

// Gaps are in order, and apart.
type Gaps []Gap

// Missed reports whether there is a gap since a time.
func Missed(since time.Duration) bool {
	r := current()
	defer r.mu.Unlock()
	return len(r.gaps.Since(since)) > 0
}

// Missing returns all the gaps, and those of them that will stay: every peer
// has been asked to fill them, and has answered or had that long to.
func Missing(patience time.Duration) (all, lasting Gaps) {
	if Watch() != nil {
		return nil, nil
	}
	return machine.missing(patience)
}

func (r *record) missing(patience time.Duration) (all, lasting Gaps) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.check()
	all = slices.Clone(r.gaps)
	return all, all[:len(all)-len(all.Since(max(r.answered(), shared.Now()-patience)))]
}

// answered returns the time up to which every peer has told what it knows.
func (r *record) answered() time.Duration {
	until := shared.Now()
	for _, p := range r.peers {
		until = min(until, p.toldUntil)
	}
	return until
}

// Since returns those that end after a time.
func (gs Gaps) Since(t time.Duration) Gaps {
	for len(gs) > 0 && gs[0].To <= t {
		gs = gs[1:]
	}
	return gs
}

// Hide reports whether they may hide some of a process's ancestors, below the nearest
// that is alive. b is its birth, or nil.
func (gs Gaps) Hide(id proc.ID, b *Birth, alive func(*Birth) bool) bool {
	if b == nil || b.At == 0 {
		return gs.touch(id.Started(), id.Started()+forkTime)
	}
	for ; b.Parent != nil && !alive(b.Parent); b = b.Parent {
		// The parent may have been born in the gap, even with the PID of one from before it.
		if from := max(b.Parent.At, b.Parent.checked); from <= b.At && gs.touch(from, b.At) {
			return true
		}
	}
	return false
}

func (gs Gaps) touch(from, to time.Duration) bool {
	return slices.ContainsFunc(gs, func(g Gap) bool { return g.From <= to && from <= g.To })
}

// within returns the times that are in both.
func (gs Gaps) within(others Gaps) (both Gaps) {
	for _, g := range gs {
		for _, other := range others {
			if part := (Gap{max(g.From, other.From), min(g.To, other.To)}); part.From < part.To {
				both = append(both, part)
			}
		}
	}
	return both.tidy()
}

// tidy puts them in order and apart. It joins only those that are too many: one that kept growing would never last.
func (gs Gaps) tidy() (apart Gaps) {
	slices.SortFunc(gs, func(a, b Gap) int { return cmp.Compare(a.From, b.From) })
	for i, g := range gs {
		switch last := len(apart) - 1; {
		case last < 0:
			apart = Gaps{g}
		case g.To <= apart[last].To || len(gs)-i >= maxGaps:
			apart[last].To = max(apart[last].To, g.To)
		default:
			apart = append(apart, Gap{max(g.From, apart[last].To), g.To})
		}
	}
	return apart
}

// noteGap is for one that ends now.
func (r *record) noteGap(from time.Duration) {
	r.gaps = append(r.gaps, Gap{from, shared.Now()}).tidy()
	nudge(r.gapped)
	for _, p := range r.peers {
		nudge(p.ask)
	}
}

// checkLiving spares the later children of those that have lived through a gap. It can hang on one that is in exec.
func (r *record) checkLiving() {
	pids, _ := proc.List() // they stay in doubt
	for _, pid := range pids {
		now := shared.Now()
		p, err := proc.Read(pid)
		r.mu.Lock()
		if b := r.latest[pid]; err == nil && b.Is(p.ID) && (b.At != 0 || b.listed) {
			same := *b // others read b without the lock
			same.checked, r.latest[pid] = now, &same
		}
		r.mu.Unlock()
	}
}
