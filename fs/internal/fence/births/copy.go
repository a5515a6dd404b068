package births

import (
	"cmp"
	"slices"
	"time"
)

// past is a record in the form in which one process hands it to another.
type past struct {
	Until  time.Duration
	Gaps   Gaps
	Births []listed // each after its parent
}

type listed struct {
	PID     int
	At, Met time.Duration
	Parent  int  // its place in the list, or -1
	Latest  bool // with its PID
}

func (r *record) list() (all []listed) {
	places := map[*Birth]int{nil: -1}
	var place func(*Birth) int
	place = func(b *Birth) int {
		if _, done := places[b]; !done {
			entry := listed{b.PID, b.At, b.met, place(b.Parent), r.latest[b.PID] == b}
			places[b], all = len(all), append(all, entry)
		}
		return places[b]
	}
	for _, b := range r.latest {
		place(b)
	}
	return all
}

// adopt takes another's past for its own, if that has missed less, and repeats the forks since.
func (r *record) adopt(p past) {
	gaps := p.Gaps
	for _, g := range r.gaps.Since(p.Until) {
		gaps = append(gaps, Gap{max(g.From, p.Until), g.To})
	}
	if gaps.length() >= r.gaps.length() {
		return
	}
	slices.SortFunc(gaps, func(a, b Gap) int { return cmp.Compare(a.To, b.To) })
	own := r.list()
	r.gaps, r.latest = gaps, map[int]*Birth{}
	var built []*Birth
	for _, l := range p.Births {
		b := &Birth{PID: l.PID, At: l.At, met: l.Met}
		if l.Parent >= 0 {
			b.Parent, b.depth = built[l.Parent], built[l.Parent].depth+1
		}
		if built = append(built, b); l.Latest {
			r.latest[b.PID] = b
		}
	}
	// The two records overlap, and date a fork slightly differently.
	var lacking []fork
	for _, b := range own {
		if known := r.latest[b.PID]; b.At != 0 && b.At+forkTime > p.Until && (known == nil || known.At+forkTime < b.At) {
			lacking = append(lacking, fork{own[b.Parent].PID, b.PID, b.At})
		}
	}
	r.addAll(lacking)
}
