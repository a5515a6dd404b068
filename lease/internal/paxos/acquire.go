package paxos

import (
	"context"
	"errors"
	"fmt"
	"math"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Judge tells whether the generation of a host that was seen in a resource lives.
type Judge func(ondisk.Owner) (delta.Liveness, error)

// Claim is one attempt on a lease and, if it succeeds, the hold. Win or lose,
// it must be released: a value that was proposed may be chosen at any time.
type Claim struct {
	env   env.Env
	area  *Area
	me    ondisk.Owner
	judge Judge
	tag   ondisk.Tag

	lver   uint64        // for which we proposed ourselves; 0 if there is nothing to release
	won    ondisk.Value  // set once we have seen our value chosen for lver
	ioTime time.Duration // what one ballot takes
}

// NewClaim prepares an attempt. The tag's process is shown to other hosts.
func NewClaim(e env.Env, area *Area, me ondisk.Owner, judge Judge, tag ondisk.Tag) *Claim {
	return &Claim{env: e, area: area, me: me, judge: judge, tag: tag}
}

// Lver returns the version of the grant, or 0 if there is nothing to release.
func (c *Claim) Lver() uint64 { return c.lver }

// Conflict reports a hold that is in the way.
type Conflict struct {
	Owner  ondisk.Owner
	Shared bool
	// leader is set if the hold can end only by a change to it, or by death.
	leader *ondisk.Leader
}

func (c *Conflict) Error() string { return fmt.Sprintf("held by host %d", c.Owner.Host) }

// Acquire takes the lease exclusively, or returns a *Conflict. It sits out
// rival ballots, but never waits for a holder.
func (c *Claim) Acquire(ctx context.Context) error {
	if err := c.area.settled(); err != nil {
		return err
	}
	for aborts := 0; ; {
		if err := context.Cause(ctx); err != nil {
			return err
		}
		won, err := c.round(ctx)
		if errors.Is(err, errAborted) {
			// Random, and growing, so that rivals stop aborting each other.
			aborts++
			window := min(max(c.ioTime, 200*time.Microsecond)<<min(aborts, 6), c.area.Timeout)
			err = env.Sleep(ctx, c.env, time.Duration(c.env.Random()%uint64(window)))
		}
		if won || err != nil {
			return err
		}
	}
}

// round decides one lver, and reports whether that gave us the lease.
func (c *Claim) round(ctx context.Context) (won bool, err error) {
	first, err := c.readPastShortHold(ctx)
	if err != nil {
		return false, err
	}
	lver, err := c.nextLver(first)
	if err == nil && c.area.Exists != nil {
		err = c.area.Exists()
	}
	if err != nil {
		return false, err
	}
	began := c.env.Now()
	value, scan, err := c.ballot(first, lver)
	c.ioTime = c.env.Now() - began
	if err != nil {
		return false, err
	}
	if value.Owner != c.me || c.lver != lver || scan.block(c.me.Host).Released {
		return false, c.yield(ctx, value, lver)
	}
	// Only a ballot that we finished ourselves gives us the lease. Sharers can
	// only appear under the leader, so the last scan has them all.
	c.won = value
	if err := c.checkSharers(scan); err != nil {
		return false, err
	}
	return true, c.area.writeLeader(c.commit(scan.leader, value, lver))
}

// readPastShortHold reads the area, giving a host that is becoming a sharer a
// moment to finish: it may yet give up, and then nothing was held.
func (c *Claim) readPastShortHold(ctx context.Context) (view, error) {
	for wait := c.patience(); ; {
		v, err := c.area.read(everyHost)
		if err != nil || !v.leader.Held() || v.leader.Flags&ondisk.FlagShortHold == 0 {
			return v, err
		}
		if more, err := wait(ctx); !more {
			return v, err
		}
	}
}

// nextLver returns the instance to run, or the *Conflict that forbids one.
func (c *Claim) nextLver(v view) (uint64, error) {
	l := v.leader
	if c.me.Host > l.NumHosts {
		return 0, fmt.Errorf("host ID %d is above the resource's num_hosts of %d", c.me.Host, l.NumHosts)
	}
	if max(l.Lver, v.highestLver()) == math.MaxUint64 {
		return 0, fmt.Errorf("%w: its lver cannot rise any further", errs.ErrDamaged)
	}
	lver := l.Lver + 1
	switch own := v.block(c.me.Host); {
	case !l.Held():
	case l.Owner == c.me && c.lver == l.Lver && own.Lver == l.Lver && !own.Released:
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
	// sanlock sets RELEASED before it frees a leader that it wrote itself. Going
	// ahead then would make that write a late one.
	trustFlag := l.Writer.Host != l.Owner.Host || l.Owner.Host == c.me.Host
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
	conflict := &Conflict{Owner: l.Owner}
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

// yield sees to it that the leader shows a decision that gave us nothing. We
// write it only if the winner does not: our write could land late and set the
// leader back, which the winner's own cannot.
func (c *Claim) yield(ctx context.Context, value ondisk.Value, lver uint64) error {
	for wait, patient := c.patience(), true; ; {
		done, err := c.finished(value.Owner, lver)
		if err != nil {
			return err
		}
		v, err := c.area.read(everyHost)
		if err != nil || v.leader.Lver >= lver || v.highestLver() != lver {
			return err
		}
		if done && value.Owner.Host == c.me.Host {
			value.Timestamp = 0 // peers ignore RELEASED when the owner is the writer
		}
		if done || !patient {
			return c.area.writeLeader(c.commit(v.leader, value, lver))
		}
		if patient, err = wait(ctx); err != nil {
			return err
		}
	}
}

// patience returns a function that sleeps a little longer each time, and says
// whether a working host could still be in the middle of its ballot.
func (c *Claim) patience() func(context.Context) (bool, error) {
	began := c.env.Now()
	limit := min(max(250*time.Millisecond, 200*c.ioTime), c.area.Timeout)
	return func(ctx context.Context) (bool, error) {
		waited := c.env.Now() - began
		err := env.Sleep(ctx, c.env, env.Jitter(c.env, max(waited/2, c.ioTime, 500*time.Microsecond)))
		return err == nil && waited < limit, err
	}
}

// commit returns the leader that records a decision.
func (c *Claim) commit(l ondisk.Leader, value ondisk.Value, lver uint64) ondisk.Leader {
	l.Lver, l.Owner, l.Timestamp = lver, value.Owner, value.Timestamp
	l.Writer, l.WriteTimestamp = c.me, env.Timestamp(c.env)
	l.Flags &^= ondisk.FlagShortHold
	return l
}

// Stands reports, with one small read, that the conflict has not ended unless
// its owner has died. False means only that another attempt is worthwhile.
func (c *Conflict) Stands(a *Area) bool {
	if c.leader == nil {
		return false
	}
	v, err := a.read(0)
	return err == nil && v.leader == *c.leader
}
