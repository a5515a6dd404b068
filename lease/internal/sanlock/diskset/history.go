package diskset

import (
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// grant is the outcome of one lver. Its owner is zero if that is not known.
type grant struct {
	lver  uint64
	owner ondisk.Owner
}

// history is what one disk tells of the resource's grants. In a set, most disks
// have had a part in each. A grant that they have not would outrank their holds.
type history struct {
	leader   grant
	begun    uint64  // the highest lver in any record
	accepted []grant // by the dblocks
	damaged  bool    // some dblock may have told more
}

func newHistory(l ondisk.Leader, g ondisk.Geometry, head []byte) history {
	h := history{leader: grant{l.Lver, l.Owner}, begun: l.Lver}
	for b, intact := range g.Written(head, 1, l.NumHosts) {
		switch {
		case !intact:
			h.damaged = true
		case b.Lver != 0:
			h.begun, h.accepted = max(h.begun, b.Lver), append(h.accepted, grant{b.Lver, b.Value.Owner})
		}
	}
	return h
}

// latest is the last grant that the disk shows to have been decided.
func (h history) latest() grant {
	if h.begun-h.leader.lver > 1 {
		return grant{lver: h.begun - 1} // the leader has missed it
	}
	return h.leader
}

// knows reports whether the disk has had a part in the grant, or is past it.
func (h history) knows(g grant) bool {
	var nobody ondisk.Owner
	if h.begun != g.lver || g.owner == nobody {
		return h.begun >= g.lver
	}
	// A repair leaves the owner out.
	return slices.Contains(h.accepted, g) || h.leader == g || h.leader == grant{lver: g.lver}
}
