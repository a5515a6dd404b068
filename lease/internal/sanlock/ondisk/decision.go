package ondisk

import "math"

// A ballot can decide two things besides an owner. Both ride in the value's
// timestamp, which sanlock copies and otherwise only tests for zero.
const (
	// Tombstone is the timestamp of a value that deletes the resource.
	Tombstone = math.MaxUint64
	// raiseBit marks one that grants nothing, and moves the lver on to its other bits.
	raiseBit = 1 << 63
	// MaxRaise is the highest lver that can be moved on to.
	MaxRaise = 1 << 62
)

// Raise returns the timestamp of a value that moves the lver on.
func Raise(to uint64) uint64 { return raiseBit | to }

// Raises returns the lver that a value with this timestamp moves on to, if it does.
func Raises(timestamp uint64) (to uint64, ok bool) {
	to = timestamp &^ raiseBit
	return to, timestamp&raiseBit != 0 && to <= MaxRaise
}
