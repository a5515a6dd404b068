package native

import (
	"cmp"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/area"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// Outcomes that only a reader sees.
const (
	stillHeld layout.Outcome = -1 - iota
	stillPinned
)

// History orders the holds by their ballots, since hosts' clocks need not agree.
func (ls *Lockspace) History(r grant.Resource) (history []format.PastHold, err error) {
	var all []layout.Past
	err = ls.read(func(c *catalogue) error {
		v, pins, err := c.withPins(r)
		all = nil
		for _, p := range pins {
			all = append(all, layout.Past{Ballot: p.Ballot, Began: p.Began, Outcome: stillPinned, Name: p.Name})
		}
		for _, b := range v.Blocks {
			if b.Life != r.Life {
				continue
			}
			if last, ok := area.HoldIn(b.Block); ok {
				if hold, _ := holdOf(c.set, b); !hold.Liveness.Gone() {
					last.Outcome = stillHeld
				}
				all = append(all, last)
			}
			all = append(all, b.Past...)
		}
		return cmp.Or(c.check(r), err)
	})
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(all, func(a, b layout.Past) int {
		return cmp.Or(cmp.Compare(a.Ballot, b.Ballot), cmp.Compare(a.Began, b.Began))
	})
	for _, p := range all {
		history = append(history, pastHoldOf(p))
	}
	return history, nil
}

var outcomes = map[layout.Outcome]string{stillHeld: "held", stillPinned: "pinned", layout.Released: "released", layout.Lost: "lost", layout.Unpinned: "unpinned"}

func pastHoldOf(p layout.Past) format.PastHold {
	h := format.PastHold{HostName: p.Name, Command: p.Command, Began: p.Began.Time(), Ended: p.Ended.Time(), Outcome: outcomes[p.Outcome]}
	if h.Outcome == "" {
		h.Outcome, h.ExitStatus = "exited", int(p.Outcome)
	}
	if p.Exclusive {
		h.Token = p.Ballot
	}
	return h
}
