package area

import (
	"cmp"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/store"
	"github.com/leasefs/leasefs/lease/internal/queue"
)

// Waiters returns the blocks that have a ticket whose turn has not come, first to last.
func Waiters(v store.View) (waiters []*store.Block) {
	passed := v.Highest(func(b store.Block) uint64 { return b.Passed })
	for i := range v.Blocks {
		if b := &v.Blocks[i]; b.Mode == layout.Unclaimed && b.Ticket > passed {
			waiters = append(waiters, b)
		}
	}
	slices.SortStableFunc(waiters, func(a, b *store.Block) int { return cmp.Compare(a.Ticket, b.Ticket) })
	return waiters
}

// giveWay returns held, or else a conflict if a waiter is ahead of us.
func (c *Claim) giveWay(v scanned, w queue.Want, held *queue.Conflict, beaten bool) *queue.Conflict {
	if w.Tracker == nil {
		return held
	}
	q := queue.View{
		Lver:    v.Highest(func(b store.Block) uint64 { return b.Turn }),
		Passed:  v.Highest(func(b store.Block) uint64 { return b.Passed }),
		Highest: v.Highest(func(b store.Block) uint64 { return max(b.Passed, b.Ticket) }),
	}
	for _, b := range Waiters(v.View) {
		if !v.isGone(*b) && b.Slot != c.member.Own.Slot {
			q.Waiters = append(q.Waiters, queue.Waiter{Owner: b.Host, Ticket: b.Ticket, Shared: b.WantsShared, Beat: b.Count, Lver: b.Host.Generation})
		}
	}
	return c.place.GiveWay(c.set.Env.Now(), q, w, held, beaten)
}

// obstacle returns a claim, or the seats and pins, that one of that mode cannot stand beside.
func (c *Claim) obstacle(v scanned, mode layout.Mode) (*queue.Conflict, error) {
	if other := c.own.claimant; other != nil && other != c {
		return &queue.Conflict{Owner: c.member.Owner(), Shared: true, Brief: other.Brief}, nil
	}
	if held, err := c.holder(c.conflicts(v, mode)); held != nil || err != nil {
		return held, err
	} else if v.InDoubt() {
		return c.crowd(v, layout.Record{}) // its pins are counted once it has been settled
	}
	return c.crowd(v, v.Record())
}

// standBy returns what forbids a claim of that mode, and keeps our ticket showing meanwhile.
func (c *Claim) standBy(v scanned, w queue.Want, mode layout.Mode, beaten bool) error {
	held, err := c.obstacle(v, mode)
	if err != nil {
		return err
	} else if w.Tracker != nil {
		c.own.WantsShared = w.Shared
	}
	conflict := c.giveWay(v, w, held, beaten)
	switch {
	case conflict == nil:
		return nil
	case c.place.Ticket == 0:
	case c.own.Ticket != c.place.Ticket, c.unsure, (conflict.Shared || conflict.Queued) && c.set.Env.Now()-c.own.wroteAt >= queue.BeatPeriod:
		_ = c.write() // a wait does not fail for a hint
	}
	return conflict
}

// blocker is the claim that was last in the way.
type blocker struct {
	layout.Owner
	Ballot uint64
}

// Stands reads only the block of an exclusive holder.
func (c *Claim) Stands(conflict *queue.Conflict) bool {
	if conflict.Shared || conflict.Queued {
		return false
	}
	blocker := c.blocker
	copies, err := store.Step(c.set, store.Unordered, func(d *store.Disk) (b layout.Block, err error) {
		err = d.Get(&b, c.set.BlockAt(c.area, blocker.Slot))
		return b, err
	})
	if err != nil {
		return false
	}
	latest := slices.MaxFunc(copies, func(a, b layout.Block) int { return a.Compare(b.Stamp) })
	return latest.Mode == layout.Exclusive && latest.Ballot == blocker.Ballot && blocker.Generation > c.set.Gone()[blocker.Slot]
}
