package diskset

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

const reformat = "unmount on every host and format all its disks with one leasefs direct init -r"

func (d Disk) refuse(why string) error {
	return &Refusal{fmt.Sprintf("%s %s; give the resource's own disks with -r, or %s", d.Label, why, reformat)}
}

// verdict says which disks count.
type verdict struct {
	copies  []reading
	out     []error // why each does not
	refusal error
	doubt   error // why disks without a mark cannot be admitted yet
}

func (v verdict) problem() error { return cmp.Or(v.refusal, v.doubt) }

func (v *verdict) exclude(i int, why error) {
	if v.out[i] = cmp.Or(v.out[i], why); Refused(why) {
		v.refusal = cmp.Or(v.refusal, why)
	}
}

// judge does no I/O. What the disks showed before must be borne out by what they
// show now: they are not read at one instant, and other hosts go on.
func (s *Set) judge(k knowledge, before, now []reading) verdict {
	v := verdict{copies: now, out: make([]error, len(now))}
	before = slices.Clone(before)
	for i, c := range now {
		if before[i].err != nil {
			before[i] = c
		}
		k.complete = k.complete || before[i].err == nil && before[i].mark.Complete
	}
	for i, c := range now {
		if v.exclude(i, c.err); c.err == nil {
			v.exclude(i, s.checkMark(k, now, i))
		}
	}
	s.judgeHistories(k, before, &v)
	return v
}

func (s *Set) checkMark(k knowledge, now []reading, i int) error {
	d, mark := s.disks[i], now[i].mark
	switch {
	case !now[i].marked() && k.complete:
		return d.refuse("was not formatted with the other disks")
	case now[i].marked() && mark.Disks != len(s.disks):
		return d.partOf(mark, len(s.disks))
	case k.hasID && mark.Set != k.id:
		return d.refuse("is not of the set of disks that this host has been using")
	case !now[i].marked() || k.admits(i, mark):
		return nil
	}
	for j, other := range now {
		if other.err != nil {
			other.mark = k.marks[j]
		}
		switch {
		case j == i || !other.marked():
		case !k.hasID && other.mark.Set != mark.Set:
			return d.refuse("is of another set of disks than " + s.disks[j].Label)
		case other.mark.Set == mark.Set && other.mark.Disk == mark.Disk:
			return d.refuse("is the same disk as " + s.disks[j].Label + ", or a copy of it")
		}
	}
	return nil
}

// judgeHistories admits no new disk while one has a grant that most do not know.
// Leaving that one out is not enough: it may be the others that have forgotten.
func (s *Set) judgeHistories(k knowledge, before []reading, v *verdict) {
	fits := slices.Clone(v.out)
	for i, c := range before {
		if fits[i] != nil {
			continue
		}
		g := c.latest()
		var know, may int
		for j, other := range v.copies {
			if fits[j] == nil && other.knows(g) {
				know++
			} else if fits[j] != nil || other.damaged {
				may++
			}
		}
		if s.isMajority(know) {
			continue
		}
		ahead := !s.isMajority(know + may)
		for j, other := range v.copies {
			switch {
			case fits[j] != nil || k.admits(j, other.mark):
			case ahead && (c.marked() || !other.marked()):
				v.exclude(j, s.disks[i].refuse(fmt.Sprintf("has had a grant at lver %d that most of the disks know nothing of, so they have not been one set", g.lver)))
			case !other.marked():
				v.doubt = cmp.Or(v.doubt, s.doubt(i, g, fits))
				v.exclude(j, v.doubt)
			}
		}
	}
}

func (s *Set) doubt(i int, g grant, fits []error) error {
	unread := slices.DeleteFunc(slices.Clone(fits), func(err error) bool { return err == nil })
	if !s.isMajority(len(s.disks) - len(unread)) {
		return fmt.Errorf("the disks have no marks yet, and too few can be read to tell whether they are one set: %w", errors.Join(unread...))
	}
	return fmt.Errorf("%w: %s is ahead of another disk at lver %d, and without marks only the remaining disk can show that they are one set; bring that back, or %s",
		errs.ErrDamaged, s.disks[i].Label, g.lver, reformat)
}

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
