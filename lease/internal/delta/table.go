package delta

import (
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Host is a slot as last read, and what the reads so far say about its owner.
type Host struct {
	ID       uint64
	Slot     ondisk.Slot
	Problem  error // the slot is damaged or unsupported; Liveness is Unknown
	Liveness Liveness
	Timeouts Timeouts      // those it is judged by
	Silent   time.Duration // for how long it is proven not to have changed
	Calls    []int         // the hosts that it asks to look at their request records
	// Displaced is a later member than the slot shows, or zero. It may not have left.
	Displaced ondisk.Witness

	raw slotBytes
}

// slotBytes is the part of a slot whose change is a sign of life.
type slotBytes [256]byte

// interval is when an I/O began and ended. It took effect somewhere in between.
type interval struct {
	began, ended time.Duration
}

// table turns reads of slots into verdicts. It touches no disk and no clock.
// Only successful reads reach it, so our own trouble proves nothing about others.
type table struct {
	lockspace string
	// assumed are the timeouts of a host that publishes none.
	assumed Timeouts
	slots   map[uint64]*history
	// unusedAt is when a read last found that a slot had never been used. Most
	// slots are like that, and need no history.
	unusedAt map[uint64]time.Duration
	// slowest are the longest timeouts of any host that was seen joined.
	slowest Timeouts
	leaps   uint64
	// setBack says that some slot has gone back to an earlier state.
	setBack bool
}

func newTable(lockspace string, assumed Timeouts) table {
	return table{lockspace: lockspace, assumed: assumed, slots: map[uint64]*history{}, unusedAt: map[uint64]time.Duration{}}
}

type history struct {
	Host
	readAt    time.Duration // when the latest read began
	changedAt time.Duration // when the first read of the present bytes ended
	moving    bool          // the last change is known to be a recent one
	largest   Timeouts      // over every generation seen
	sound     record        // the last that was not damaged

	// awaited is a generation that holds a lease although the slot has shown a
	// lower one ever since awaitedAt.
	awaited   uint64
	awaitedAt time.Duration
}

type record struct {
	owner    ondisk.Owner
	nonce    ondisk.Nonce
	held     bool
	timeouts Timeouts
}

// observe records one read of one slot.
func (t *table) observe(id uint64, sector []byte, read interval) Host {
	h, known := t.slots[id]
	raw := slotBytes(sector)
	switch {
	case known && read.began < h.readAt:
		return h.Host // overtaken by a later read
	case !known:
		h = &history{}
		t.change(h, id, sector, read)
		if h.Problem == nil && h.Slot.Owner.Generation == 0 && !h.Slot.Held() {
			h.judge(read)
			t.unusedAt[id] = read.began
			return h.Host
		}
		unusedAt, seen := t.unusedAt[id]
		h.moving = seen && read.ended-unusedAt <= h.Timeouts.Fail()
		t.slots[id] = h
	case raw != h.raw:
		t.change(h, id, sector, read)
		h.moving = read.ended-h.readAt <= h.Timeouts.Fail()
	}
	h.judge(read)
	return h.Host
}

func (t *table) change(h *history, id uint64, sector []byte, read interval) {
	slot := ondisk.DecodeSlot(sector)
	timeouts := TimeoutsOf(slot, t.assumed)
	if last := h.sound; last.held && slot.Owner == last.owner && slot.Nonce != last.nonce {
		// A rival's late join can carry the same generation and shorter timeouts.
		timeouts = timeouts.atLeast(last.timeouts)
	}
	if h.leapsTo(slot, read) {
		t.leaps++
	}
	was := h.Host
	h.Host = Host{ID: id, Slot: slot, Timeouts: timeouts, Calls: ondisk.SlotBitmap(sector), raw: slotBytes(sector)}
	if err := slot.CheckSlot(t.lockspace); err != nil {
		h.Problem = fmt.Errorf("the slot of host %d is %w", id, err)
	} else if !slot.Garbled {
		// A flipped bit can make T hours long, and must not be remembered.
		h.sound, h.largest = record{slot.Owner, slot.Nonce, slot.Held(), timeouts}, h.largest.atLeast(timeouts)
		if slot.Held() && !slot.Unconfirmed {
			t.slowest = t.slowest.atLeast(timeouts)
		}
	}
	if was.Problem == nil && was.Slot.Machine != 0 && !was.Slot.Unconfirmed && read.began >= h.changedAt && h.olderThan(was.Slot) {
		t.setBack = true
	}
	h.changedAt = read.ended
	if h.Problem != nil || slot.Owner.Generation >= h.awaited {
		h.awaited = 0
	}
}

// leapsTo errs on the side of yes: that costs only a look at our leases.
func (h *history) leapsTo(slot ondisk.Slot, read interval) bool {
	const slack = 4 // seconds; well under the shortest 8T + W
	watched := uint64(max(0, read.ended-h.changedAt) / time.Second)
	return slot.Owner != h.Slot.Owner || slot.Held() != h.Slot.Held() || slot.Timestamp > h.Slot.Timestamp+watched+slack
}

// longest also allows for hosts that were still joining when last read.
func (t *table) longest() Timeouts {
	longest := t.slowest
	for _, h := range t.slots {
		if h.Slot.Unconfirmed && !h.Liveness.Gone() {
			longest = longest.atLeast(h.Timeouts)
		}
	}
	return longest
}

func (h *history) judge(read interval) {
	h.readAt = read.began
	h.Silent = max(0, read.began-h.changedAt)
	switch {
	case h.Problem != nil:
		h.Liveness = Unknown
	case !h.Slot.Held() && !h.displaces():
		h.Liveness = Free
	case h.moving:
		h.Liveness = h.Timeouts.after(h.Silent, Live)
	default:
		h.Liveness = h.Timeouts.after(h.Silent, Unknown)
	}
}

// verdict judges one generation of a host by a read that began after that
// generation was seen holding a lease.
func (t *table) verdict(generation uint64, host Host, read interval) Liveness {
	switch {
	case host.Problem != nil:
		return Unknown
	case host.Slot.Owner.Generation == generation:
		return host.Liveness
	case host.Slot.Owner.Generation > generation:
		return Dead // its successor waited for it
	}
	// A late write has replaced the holder's record, so a free or silent slot
	// says nothing about the holder. It cannot renew past that write, though.
	h, known := t.slots[host.ID]
	if !known {
		h = &history{Host: host, readAt: read.began, changedAt: read.ended}
		t.slots[host.ID] = h
	}
	if h.awaited < generation {
		h.awaited, h.awaitedAt = generation, read.ended
	}
	return h.largest.atLeast(t.assumed.cautious()).after(read.began-h.awaitedAt, Unknown)
}
