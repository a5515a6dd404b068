package paxos

import (
	"fmt"
	"math"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Conflict reports a hold that is in the way or, with Queued, a waiter.
type Conflict struct {
	Owner  ondisk.Owner
	Shared bool
	Queued bool
	// Lver and Ahead tell a waiter how the queue moves, and how far it has to go.
	Lver  uint64
	Ahead int

	passing bool           // the owner is on its way to becoming a sharer
	waiters []hostBlock    // with Queued, all those ahead
	leader  *ondisk.Leader // set if a change to it is the thing to wait for
}

func (c *Conflict) Error() string { return fmt.Sprintf("held by host %d", c.Owner.Host) }

// Stands reports, with one small read, that it is not our turn yet, unless a
// holder has died or a waiter has gone. It follows the leader as those ahead are
// served. False means only that another attempt is worthwhile.
func (c *Conflict) Stands(a *Area) bool {
	if c.leader == nil {
		return false
	}
	v, err := a.read(noHost)
	l := v.leader
	if err != nil || l == *c.leader {
		return err == nil
	}
	served := l.Lver - c.Lver
	if l.Lver < c.Lver || served > uint64(c.Ahead) || l.Held() && v.flagCounts() {
		return false
	}
	c.leader, c.Lver, c.Ahead, c.Queued = &l, l.Lver, c.Ahead-int(served), !l.Held()
	return l.Held() || c.Ahead > 0
}

// nextLver returns the instance to run, or the *Conflict that forbids one.
func (c *Claim) nextLver(v view) (uint64, error) {
	l := v.leader
	if c.me.Host > l.NumHosts {
		return 0, fmt.Errorf("host ID %d is above the resource's num_hosts of %d", c.me.Host, l.NumHosts)
	}
	if v.reached() == math.MaxUint64 {
		return 0, fmt.Errorf("%w: its lver cannot rise any further", errs.ErrDamaged)
	}
	lver := l.Lver + 1
	switch own := v.block(c.me.Host); {
	case v.ended() && !c.Deleting:
		return 0, ErrEnded
	case !l.Held(), v.ended(): // deleters have the index's lease, so the last one has finished
	case l.Owner == c.me && c.Lver() == l.Lver && own.Lver == l.Lver && !own.Released:
		lver = l.Lver // committed for us by another host; we still run the ballot
	default:
		if err := c.checkOwner(v); err != nil {
			return 0, err
		}
	}
	// A late write can set the leader back. Join the latest instance; never pass it.
	return max(lver, v.highestLver()), c.checkSharers(v)
}

func (c *Claim) checkOwner(v view) error {
	l := v.leader
	trustFlag := v.flagCounts() || l.Owner.Host == c.me.Host
	overtaken := v.highestLver() > l.Lver
	if trustFlag || overtaken {
		b, err := c.blockOf(l.Owner)
		// A leader that its owner's block knows nothing of is a late write, from
		// before the area was formatted again.
		if err != nil || b.Released && trustFlag || b.Lver > l.Lver || overtaken && b.Lver < l.Lver {
			return err
		}
	}
	if liveness, err := c.judge(l.Owner); err != nil || liveness.Gone() {
		return err
	}
	conflict := &Conflict{Owner: l.Owner, passing: l.Flags&ondisk.FlagShortHold != 0}
	if !trustFlag {
		conflict.leader = &l
	}
	return conflict
}

// blockOf reads an owner's block anew, now that it is known to be the owner: a
// flag in the same read as the leader might be older than the leader.
func (c *Claim) blockOf(owner ondisk.Owner) (ondisk.Block, error) {
	v, err := c.area.read(owner.Host)
	return v.block(owner.Host), err
}

// finished reports whether the owner chosen for lver will make no more use of it.
func (c *Claim) finished(owner ondisk.Owner, lver uint64) (bool, error) {
	if b, err := c.blockOf(owner); err != nil || b.Released || b.Lver > lver {
		return err == nil, err
	}
	liveness, err := c.judge(owner)
	return err == nil && liveness.Gone(), err
}

// checkSharers passes over dead sharers and leaves their sectors alone: our
// write could land after the host has come back.
func (c *Claim) checkSharers(v view) error {
	for _, owner := range v.sharers() {
		// A sharer minds only an earlier user of its own sector, whose mark it would replace.
		if c.Shared && owner.Host != c.me.Host || c.mark == sharing && owner == c.me {
			continue
		}
		liveness, err := c.judge(owner)
		if err != nil {
			return err
		}
		if !liveness.Gone() {
			return &Conflict{Owner: owner, Shared: true}
		}
	}
	return nil
}
