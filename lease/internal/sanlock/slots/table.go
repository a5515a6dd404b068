package slots

import (
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Host is a slot as last read, and what the reads so far say about its owner.
type Host struct {
	delta.Verdict
	ID      uint64
	Slot    ondisk.Slot
	Problem error // the slot is damaged or unsupported; Liveness is Unknown
	Calls   []int // the hosts that it asks to look at their request records
	// Displaced is a later member than the slot shows, or zero. It may not have left.
	Displaced ondisk.Witness

	raw slotBytes
}

// Damaged reports whether the slot cannot tell how long its owner may live.
func (h *Host) Damaged() bool { return h.Problem != nil || h.Slot.Garbled }

func (h *Host) record() delta.Record {
	return delta.Record{Generation: h.Slot.Owner.Generation, Joined: h.Slot.Held() || h.displaces(), Unreadable: h.Problem != nil, Timeouts: h.Timeouts}
}

// TimeoutsOf returns what a slot publishes, and the assumed values for the rest.
func TimeoutsOf(slot ondisk.Slot, assumed delta.Timeouts) delta.Timeouts {
	timeouts := assumed
	if slot.IOTimeout != 0 {
		timeouts.IO = time.Duration(slot.IOTimeout) * time.Second
	}
	if slot.FenceTimeout != 0 {
		timeouts.Fence = time.Duration(slot.FenceTimeout) * time.Second
	}
	if slot.Garbled {
		timeouts = timeouts.AtLeast(assumed.Cautious())
	}
	return timeouts
}

// slotBytes is the part of a slot whose change is a sign of life.
type slotBytes [256]byte

// table turns reads of slots into what a delta.Watch judges. It touches no disk and no clock.
type table struct {
	lockspace string
	// assumed are the timeouts of a host that publishes none.
	assumed delta.Timeouts
	slots   map[uint64]*history
	// unusedAt is when a read last found that a slot had never been used. Most
	// slots are like that, and need no history.
	unusedAt map[uint64]time.Duration
	// slowest are the longest timeouts of any host that was seen joined.
	slowest delta.Timeouts
	leaps   uint64
	// setBack says that some slot has gone back to an earlier state.
	setBack bool
}

func newTable(lockspace string, assumed delta.Timeouts) table {
	return table{lockspace: lockspace, assumed: assumed, slots: map[uint64]*history{}, unusedAt: map[uint64]time.Duration{}}
}

type history struct {
	Host
	watch delta.Watch
	sound record // the last that was not damaged
}

type record struct {
	owner    ondisk.Owner
	nonce    ondisk.Nonce
	held     bool
	timeouts delta.Timeouts
}

// observe records one read of one slot.
func (t *table) observe(id uint64, sector []byte, read delta.Interval) Host {
	h, known := t.slots[id]
	raw := slotBytes(sector)
	switch {
	case known && read.Began < h.watch.ReadAt:
		return h.Host // overtaken by a later read
	case !known:
		h = &history{}
		unusedAt, seen := t.unusedAt[id]
		if !seen {
			unusedAt = delta.Never
		}
		if t.change(h, id, sector, unusedAt, read); h.Problem == nil && h.Slot.Owner.Generation == 0 && !h.Slot.Held() {
			t.unusedAt[id] = read.Began
		} else {
			t.slots[id] = h
		}
	case raw != h.raw:
		t.change(h, id, sector, h.watch.ReadAt, read)
	}
	h.Verdict = h.watch.Judge(read.Began)
	return h.Host
}

func (t *table) change(h *history, id uint64, sector []byte, before time.Duration, read delta.Interval) {
	slot := ondisk.DecodeSlot(sector)
	timeouts := TimeoutsOf(slot, t.assumed)
	if last := h.sound; last.held && slot.Owner == last.owner && slot.Nonce != last.nonce {
		// A rival's late join can carry the same generation and shorter timeouts.
		timeouts = timeouts.AtLeast(last.timeouts)
	}
	if h.leapsTo(slot, read) {
		t.leaps++
	}
	was := h.Host
	h.Host = Host{ID: id, Slot: slot, Verdict: delta.Verdict{Timeouts: timeouts}, Calls: ondisk.SlotBitmap(sector), raw: slotBytes(sector)}
	if err := slot.CheckSlot(t.lockspace); err != nil {
		h.Problem = fmt.Errorf("the slot of host %d is %w", id, err)
	} else if !slot.Garbled {
		// A flipped bit can make T hours long, and must not be remembered.
		h.sound = record{slot.Owner, slot.Nonce, slot.Held(), timeouts}
		h.watch.Remember(timeouts)
		if slot.Held() && !slot.Unconfirmed {
			t.slowest = t.slowest.AtLeast(timeouts)
		}
	}
	if was.Problem == nil && was.Slot.Machine != 0 && !was.Slot.Unconfirmed && read.Began >= h.watch.ChangedAt && h.olderThan(was.Slot) {
		t.setBack = true
	}
	h.watch.Change(h.record(), before, read.Ended)
}

// leapsTo errs on the side of yes: that costs only a look at our leases.
func (h *history) leapsTo(slot ondisk.Slot, read delta.Interval) bool {
	const slack = 4 // seconds; well under the shortest 8T + W
	watched := uint64(max(0, read.Ended-h.watch.ChangedAt) / time.Second)
	return slot.Owner != h.Slot.Owner || slot.Held() != h.Slot.Held() || slot.Timestamp > h.Slot.Timestamp+watched+slack
}

// longest also allows for hosts that were still joining when last read.
func (t *table) longest() delta.Timeouts {
	longest := t.slowest
	for _, h := range t.slots {
		if h.Slot.Unconfirmed && !h.Liveness.Gone() {
			longest = longest.AtLeast(h.Timeouts)
		}
	}
	return longest
}

// verdict judges one generation of a host by a read that began after that
// generation was seen holding a lease.
func (t *table) verdict(generation uint64, host Host, read delta.Interval) delta.Liveness {
	switch {
	case host.Problem != nil:
		return delta.Unknown
	case host.Slot.Owner.Generation == generation:
		return host.Liveness
	case host.Slot.Owner.Generation > generation:
		return delta.Dead // its successor waited for it
	}
	h, known := t.slots[host.ID]
	if !known {
		h = &history{Host: host}
		h.watch.Change(host.record(), delta.Never, read.Ended)
		h.watch.ReadAt, t.slots[host.ID] = read.Began, h
	}
	return h.watch.Await(generation, read, t.assumed.Cautious())
}
