package births

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/fs/internal/fence/shared"
	"github.com/leasefs/leasefs/fs/internal/proc"
)

// maxGaps is how many are kept apart. The oldest merge.
const maxGaps = 64

// Gap is a time, since the boot, in which forks may have gone unrecorded.
type Gap struct{ From, To time.Duration }

// Gaps are in order of their ends.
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
	answered := shared.Now()
	for _, p := range r.peers {
		answered = min(answered, p.toldUntil)
	}
	all = slices.Clone(r.gaps)
	return all, all[:len(all)-len(all.Since(max(answered, shared.Now()-patience)))]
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
		if gs.touch(b.Parent.At, b.At) {
			return true
		}
	}
	return false
}

func (gs Gaps) touch(from, to time.Duration) bool {
	return slices.ContainsFunc(gs, func(g Gap) bool { return g.From <= to && from <= g.To })
}

func (gs Gaps) length() (sum time.Duration) {
	for _, g := range gs {
		sum += g.To - g.From
	}
	return sum
}

// noteGap is for one that ends now.
func (r *record) noteGap(from time.Duration) {
	for r.gaps = append(r.gaps, Gap{from, shared.Now()}); len(r.gaps) > maxGaps; r.gaps = r.gaps[1:] {
		r.gaps[1].From = min(r.gaps[0].From, r.gaps[1].From)
	}
	for _, p := range r.peers {
		nudge(p.ask)
	}
}
