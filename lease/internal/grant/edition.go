package grant

import (
	"context"
	"time"
)

// Edition is as in package lease. Each host keeps a nonce for its last Remake in its
// own record, and Remade is their sum: a count could repeat one that only a minority of disks took.
type Edition struct{ Life, Remade uint64 }

// With adds what another host's record has. Those of earlier lives do not count.
func (e Edition) With(other Edition) Edition {
	if other.Life > e.Life {
		return other
	} else if other.Life == e.Life {
		e.Remade += other.Remade
	}
	return e
}

// remakePoll is how often Remake looks whether a brief hold or a release has ended.
const remakePoll = 5 * time.Millisecond

// Remake puts a new nonce in the host's record, whoever holds the lease. It does so through the claim
// that is using that record, which is c only if there is no other.
func (h *Host) Remake(ctx context.Context, r Resource, c Claim, lane int64) error {
	a := h.newAttempt(r, c, Options{NoWait: true, Lane: lane})
	h.queues.enter(a.waiter)
	defer a.withdraw()
	for {
		user, done := h.queues.user(a.resource), false
		err := user.onDisk(func() error {
			if done = h.queues.mayBorrow(user, a.resource); !done {
				return nil
			} else if err := h.Check(); err != nil {
				return err
			}
			return user.claim.Remake(h.env.Random() | 1)
		})
		if !done {
			err = a.onDisk(c.Exists) // or it would wait for the area's next resource
		}
		if done || err != nil {
			return a.explain(err)
		} else if err := h.SleepUntil(ctx, h.env.Now()+remakePoll); err != nil {
			return err
		}
	}
}

// user returns who may write the host's record, for a caller that is in line.
func (q *waitQueues) user(r Resource) *grant {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byPlace[r.key()].user()
}

func (l *waitQueue) user() *grant {
	if l.grant != nil {
		return l.grant
	}
	return l.waiters[0].own
}

// mayBorrow needs the grant's turn at the disk. Brief holds and releases use their claims without that.
func (q *waitQueues) mayBorrow(g *grant, r Resource) bool {
	q.mu.Lock()
	defer q.mu.Unlock()
	return q.byPlace[r.key()].user() == g && g.resource == r && !g.brief && g.stage != releasing
}
