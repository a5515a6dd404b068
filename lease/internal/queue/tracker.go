package queue

import (
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
)

// Tracker is what a host has seen of the waiters for one resource. It outlasts a
// call, so that callers which do not block get past a dead waiter too.
type Tracker struct {
	lver    uint64 // at the last look
	lookAt  time.Duration
	free    bool
	silence map[uint64]silence // by host
}

type silence struct {
	beat, lver uint64
	lasted     time.Duration // counting only time without an exclusive holder
}

// Idle reports whether there is nothing to remember.
func (t *Tracker) Idle() bool { return len(t.silence) == 0 }

// alive takes a look at the waiters, and returns those that are not yet to be passed.
func (t *Tracker) alive(now time.Duration, lver uint64, free bool, waiters []Waiter) (alive []Waiter) {
	var elapsed time.Duration
	if free && t.free && lver == t.lver {
		elapsed = now - t.lookAt
	}
	last := t.silence
	*t = Tracker{lver: lver, lookAt: now, free: free}
	if len(waiters) > 0 {
		t.silence = make(map[uint64]silence, len(waiters))
	}
	for _, w := range waiters {
		s := silence{beat: w.Beat, lver: w.Lver}
		// Only a rise is life: a dead host's copies on several disks can differ.
		if old, ok := last[w.Host]; ok && s.beat <= old.beat && s.lver <= old.lver {
			s = old
			s.lasted += elapsed
		} else if ok {
			s.beat, s.lver = max(s.beat, old.beat), max(s.lver, old.lver)
		}
		if t.silence[w.Host] = s; s.lasted < grace {
			alive = append(alive, w)
		}
	}
	return alive
}

// Progress is what a try has seen of the waiters ahead of it. It watches them all,
// or it would start over whenever the first gave up.
type Progress struct {
	lver  uint64
	beats map[delta.Owner]uint64
}

// Seen reports whether the queue has moved since the last call, or one of the
// waiters has shown life. On several disks, a dead one's last write can pass for
// that, if it reached only a minority.
func (p *Progress) Seen(c *Conflict) bool {
	stirred := p.beats != nil && c.Lver > p.lver && c.waiters[0].Beat != 0
	last := p.beats
	p.lver, p.beats = max(p.lver, c.Lver), map[delta.Owner]uint64{}
	for _, w := range c.waiters {
		beat, seen := last[w.Owner]
		p.beats[w.Owner], stirred = max(beat, w.Beat), stirred || seen && w.Beat > beat
	}
	return stirred
}
