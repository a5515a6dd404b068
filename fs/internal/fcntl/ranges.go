package fcntl

import (
	"cmp"
	"errors"
	"slices"
)

// Range is the bytes from First to Last.
type Range struct{ First, Last uint64 }

// maxRanges is for one owner. Each costs locked memory.
const maxRanges = 1024

var errTooManyRanges = errors.New("the caller has locked too many separate ranges")

// ranges are what one owner has locked, in order. None overlaps another.
type ranges []lockedRange

type lockedRange struct {
	Range
	shared bool
}

// without returns a copy in which r is unlocked.
func (all ranges) without(r Range) (rest ranges) {
	for _, l := range all {
		if l.First < r.First {
			rest = append(rest, lockedRange{Range{l.First, min(l.Last, r.First-1)}, l.shared})
		}
		if l.Last > r.Last {
			rest = append(rest, lockedRange{Range{max(l.First, r.Last+1), l.Last}, l.shared})
		}
	}
	return rest
}

// with returns a copy in which r is locked in that mode.
func (all ranges) with(r Range, shared bool) (joined ranges) {
	all = append(all.without(r), lockedRange{r, shared})
	slices.SortFunc(all, func(a, b lockedRange) int { return cmp.Compare(a.First, b.First) })
	for _, l := range all {
		if last := len(joined) - 1; last >= 0 && joined[last].shared == l.shared && joined[last].Last+1 == l.First {
			joined[last].Last = l.Last
		} else {
			joined = append(joined, l)
		}
	}
	return joined
}

// shared reports whether a shared lease will do for them.
func (all ranges) shared() bool {
	return !slices.ContainsFunc(all, func(l lockedRange) bool { return !l.shared })
}
