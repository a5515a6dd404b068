package paxos

import (
	"cmp"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A lease guards sectors that every holder writes: the value block, or the index.
// Such a write can land after the lease has moved on. So a holder first announces
// it in its own block, and scans. Either that scan shows a successor's ballot, and
// the write is not made, or every successor's scan shows the announcement:
//
//	A: announce--scan--write---------------------------------------lands
//	B:                        A is dead: ballot, sees it, keeps clear of that sector

// Announce must succeed before a change begins. The claim must own an lver.
func (c *Claim) Announce(j ondisk.Journal) error {
	_, own, err := c.rereadHeld()
	if err != nil {
		return err
	}
	j.Lver, j.Writer = c.Lver(), c.me
	own.Journal = j
	return c.writeThenCheck(own)
}

// writeThenCheck writes our block, and fails if a later lver has begun.
func (c *Claim) writeThenCheck(own ondisk.Block) error {
	if err := c.writeBlock(own); err != nil {
		return err
	}
	_, err := c.scanHeld()
	return err
}

// announcing reports whether our block shows a change of ours as unfinished.
func (c *Claim) announcing(own ondisk.Block) bool { return own.Journal.Writer == c.me }

// Journals returns every host's as of the grant, the latest last.
func (c *Claim) Journals() []ondisk.Journal { return c.journals }

func (v view) journals() (journals []ondisk.Journal) {
	for _, b := range v.Blocks {
		if b.Journal.Change != ondisk.NoChange {
			journals = append(journals, b.Journal)
		}
	}
	slices.SortStableFunc(journals, func(a, b ondisk.Journal) int { return cmp.Compare(a.Lver, b.Lver) })
	return journals
}

// MayLand reports whether a write of another hold's change may still land. One
// of ours has returned, since we run nothing on an area before that.
func (c *Claim) MayLand(j ondisk.Journal) (bool, error) {
	if !j.Unfinished() || j.Writer == c.me || c.Drained == nil {
		return false, nil
	}
	drained, err := c.Drained(j.Writer)
	return !drained, err
}
