package paxos

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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

func later(a, b ondisk.Block) ondisk.Block {
	if cmp.Or(cmp.Compare(a.Lver, b.Lver), cmp.Compare(a.Mbal, b.Mbal), cmp.Compare(a.Bal, b.Bal), cmp.Compare(a.Queue.Beat, b.Queue.Beat)) < 0 {
		a, b = b, a
	}
	// An earlier generation's flag says nothing about this one's use of the lver.
	sameWriter := a.Mbal == b.Mbal || a.Tag.Generation != 0 && a.Tag.Generation == b.Tag.Generation
	a.Released = a.Released || a.Lver == b.Lver && sameWriter && b.Released
	if b.Shared && !a.Shared && a.Tag.Generation == 0 {
		// Nothing orders sanlock's mode blocks, so a sharer on any disk counts.
		a.Shared, a.SharedGeneration = true, b.SharedGeneration
	}
	return a
}
