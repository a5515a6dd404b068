package paxos

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// A write that fails can stay on a minority, where its host's next read misses it. So a
// copy with a higher ballot number may be the older, and its flag may be out of date:
//
//	disk 0:    ballot 7, RELEASED, and the host dies
//	disks 1, 2:                        its next generation: ballot 4, wins and holds
//
// So ballots and accepted values are merged apart, and a flag speaks only for the
// generation that set it, which never uses that lver.

// merge keeps the latest state of each record among the disks' copies.
func merge(copies []view, done []int) (view, error) {
	v := copies[done[0]]
	for _, i := range done[1:] {
		c := copies[i]
		if c.leader.SectorSize != v.leader.SectorSize || c.leader.NumHosts != v.leader.NumHosts || c.leader.MaxHosts != v.leader.MaxHosts {
			return v, fmt.Errorf("%w: its copies differ in sector size, num_hosts or max_hosts", errs.ErrDamaged)
		}
		v.unanimous = v.unanimous && c.leader == v.leader
		if c.leader.Lver > v.leader.Lver || c.leader.Lver == v.leader.Lver && !c.leader.Held() {
			v.leader = c.leader
		}
		for _, b := range c.Blocks {
			i, found := slices.BinarySearchFunc(v.Blocks, b.Host, func(o ondisk.HostBlock, host uint64) int { return cmp.Compare(o.Host, host) })
			if found {
				v.Blocks[i].Block = later(v.Blocks[i].Block, b.Block)
			} else {
				v.Blocks = slices.Insert(v.Blocks, i, b)
			}
		}
	}
	return v, nil
}

// later merges two copies of one host's block.
func later(a, b ondisk.Block) ondisk.Block {
	generations := 0
	if a.Tag.Generation != 0 && b.Tag.Generation != 0 { // sanlock's blocks tell none
		generations = cmp.Compare(a.Tag.Generation, b.Tag.Generation)
	}
	if cmp.Or(cmp.Compare(a.Lver, b.Lver), generations, cmp.Compare(a.Bal, b.Bal), cmp.Compare(a.Mbal, b.Mbal), cmp.Compare(a.Queue.Beat, b.Queue.Beat)) < 0 {
		a, b = b, a
	}
	if b.Shared && !a.Shared && a.Tag.Generation == 0 {
		// Nothing orders sanlock's mode blocks, so a sharer on any disk counts.
		a.Shared, a.SharedGeneration = true, b.SharedGeneration
	}
	if a.Lver != b.Lver {
		return a
	}
	sameWriter := a.Tag.Generation == b.Tag.Generation && (a.Tag.Generation != 0 || a.Mbal == b.Mbal)
	a.Released, a.Mbal = a.Released || sameWriter && b.Released, max(a.Mbal, b.Mbal)
	if b.Bal > a.Bal {
		a.Bal, a.Value = b.Bal, b.Value
	}
	return a
}

// own returns our block. On several disks we must not pass another generation's flag on as ours.
func (c *Claim) own(v view) ondisk.Block {
	b := v.Block(c.me.Host)
	if c.area.replicated() {
		b.Released = b.Released && b.Tag.Generation == c.me.Generation
	}
	return b
}
