package paxos

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// view is what one read showed. Its sectors were not read at one instant.
type view struct {
	leader    ondisk.Leader
	unanimous bool // every disk that was read has this leader
	ondisk.Blocks
}

// writerOf is the life of the host that wrote a block; a sanlock host's generation is 0.
func writerOf(b ondisk.HostBlock) ondisk.Owner {
	return ondisk.Owner{Host: b.Host, Generation: b.Tag.Generation}
}

// reached is the latest instance that any record shows.
func (v view) reached() uint64 { return max(v.leader.Lver, v.HighestLver()) }

// nextMbal is the host's ballot number in the round after the highest seen.
func (v view) nextMbal(host uint64) (uint64, error) {
	var top uint64
	for _, b := range v.Blocks {
		top = max(top, b.Mbal)
	}
	stride := v.leader.MaxHosts
	switch {
	case top == 0:
		return host, nil
	case top > math.MaxUint64-2*stride:
		return 0, fmt.Errorf("%w: ballot number %d cannot be exceeded", errs.ErrDamaged, top)
	}
	return top - top%stride + stride + host, nil
}

// outranks reports whether some host has begun a later ballot than b's.
func (v view) outranks(b ondisk.Block) bool {
	return slices.ContainsFunc(v.Blocks, func(o ondisk.HostBlock) bool {
		return o.Lver > b.Lver || o.Lver == b.Lver && o.Mbal > b.Mbal
	})
}

// accepted returns the value of the highest ballot that any host has accepted
// for lver, or the zero Value. A tie goes to the lowest host ID, as in sanlock.
func (v view) accepted(lver uint64) (ondisk.Value, error) {
	var best ondisk.Block
	for _, b := range v.Blocks {
		if b.Lver != lver || b.Value.Owner.Host == 0 {
			continue
		}
		if b.Value.Owner.Host > v.leader.NumHosts {
			return ondisk.Value{}, fmt.Errorf("%w: the dblock of host %d proposes host %d; num_hosts is %d",
				errs.ErrDamaged, b.Host, b.Value.Owner.Host, v.leader.NumHosts)
		}
		if b.Bal > best.Bal {
			best = b.Block
		}
	}
	return best.Value, nil
}

// holders is the sharers, and the owner of a leader that is held.
func (v view) holders() []ondisk.Owner {
	if v.leader.Held() {
		return append(v.Sharers(), v.leader.Owner)
	}
	return v.Sharers()
}

// flagCounts reports whether the owner's RELEASED flag frees a leader that is
// held. sanlock sets it before it frees a leader that it wrote itself, and going
// ahead then would make that write a late one.
func (v view) flagCounts() bool { return v.leader.Writer.Host != v.leader.Owner.Host || !v.unanimous }

// The write that takes a resource out of the index can land at any time, so it
// must never meet a holder. A deleter therefore first has a ballot choose a
// tombstone. No lease follows that; only another deleter goes on, to finish the job.

// ErrEnded reports a resource that has a tombstone, and may still be in the index.
var ErrEnded = errors.New("the resource is being deleted")

// afterTombstone stands in the block of a deleter that has gone past a tombstone
// and accepted nothing yet. A late write may hide the tombstone in the leader.
func afterTombstone() ondisk.Value { return ondisk.Value{Timestamp: ondisk.Tombstone} }

func (v view) ended() bool {
	l, latest := v.leader, v.HighestLver()
	// One that is two lvers behind is a late commit, for the area's earlier resource.
	if l.Timestamp == ondisk.Tombstone && latest < l.Lver+2 {
		return true
	}
	return latest > l.Lver && slices.ContainsFunc(v.Blocks, func(b ondisk.HostBlock) bool { return b.Lver == latest && b.Value == afterTombstone() })
}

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
