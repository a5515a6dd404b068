package delta

import (
	"math"
	"time"
)

// Owner is one life of a host: its ID, and the generation in which it joined.
type Owner struct {
	Host, Generation uint64
}

// Interval is when an I/O began and ended. It took effect somewhere in between.
type Interval struct {
	Began, Ended time.Duration
}

// Never stands for the time of a read that has not been made.
const Never time.Duration = math.MinInt64 / 2

// Record is what a host's record says of its life, in any format.
type Record struct {
	Generation uint64
	Joined     bool
	Unreadable bool
	Timeouts   Timeouts
}

// Verdict is what the reads so far say about a host.
type Verdict struct {
	Liveness Liveness
	Timeouts Timeouts      // those it is judged by
	Silent   time.Duration // for how long its record is proven not to have changed
}

// Watch judges one host by when its record changes. It touches no disk and no clock.
// Only successful reads may reach it, so our own trouble proves nothing about others.
type Watch struct {
	ReadAt    time.Duration // when the latest read began
	ChangedAt time.Duration // when the first read of the present record ended

	record  Record
	moving  bool     // the last change is known to be a recent one
	largest Timeouts // over every generation seen

	// awaited is a generation that holds a lease although the record has shown a
	// lower one ever since awaitedAt.
	awaited   uint64
	awaitedAt time.Duration
}

// Change takes a record that differs from the one that a read begun at before found.
func (w *Watch) Change(r Record, before, now time.Duration) {
	w.record, w.ChangedAt, w.moving = r, now, now-before <= r.Timeouts.Fail()
	if r.Unreadable || r.Generation >= w.awaited {
		w.awaited = 0
	}
}

// Wrote says that the present record is our own write.
func (w *Watch) Wrote() { w.moving = true }

// Remember notes timeouts that the host is known to have had.
func (w *Watch) Remember(t Timeouts) { w.largest = w.largest.AtLeast(t) }

// Judge takes a read of the present record.
func (w *Watch) Judge(readAt time.Duration) Verdict {
	w.ReadAt = readAt
	v := Verdict{Unknown, w.record.Timeouts, max(0, readAt-w.ChangedAt)}
	switch {
	case w.record.Unreadable:
	case !w.record.Joined:
		v.Liveness = Free
	case w.moving:
		v.Liveness = v.Timeouts.after(v.Silent, Live)
	default:
		v.Liveness = v.Timeouts.after(v.Silent, Unknown)
	}
	return v
}

// Await judges a generation that was seen holding a lease, by a later read that shows
// a lower one. A late write has replaced the holder's record, so being free or silent
// says nothing about it. It cannot renew past that write, though.
func (w *Watch) Await(generation uint64, read Interval, least Timeouts) Liveness {
	if w.awaited < generation {
		w.awaited, w.awaitedAt = generation, read.Ended
	}
	return w.Outlived(read.Began-w.awaitedAt, least)
}

// Outlived judges any user of the host ID that has not renewed for this long.
func (w *Watch) Outlived(silent time.Duration, least Timeouts) Liveness {
	return w.largest.AtLeast(least).after(silent, Unknown)
}
