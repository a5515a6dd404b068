package paxos

import (
	"errors"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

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
