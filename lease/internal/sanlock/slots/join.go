// Package slots keeps a host's delta lease in sanlock's format: one sector of the
// lockspace for each host ID.
//
// A host claims an ID by writing its slot, waiting out any rival's write, and
// reading the slot back. It then renews by writing a new timestamp.
package slots

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Config says how to join.
type Config struct {
	ID       uint64 // 0 to choose one
	Limit    int    // the highest ID in the lockspace
	Name     string
	Timeouts delta.Timeouts
	// Private skips the join delay. No other host may be able to reach the storage.
	Private bool
	// Previous is an ended membership whose holders are all gone. Its slot is
	// taken back without waiting for it to look dead.
	Previous *Member
	// Forget is the user's word that the machine which has the ID can deliver no write.
	Forget bool
	// Shares are the network mounts of the storage, and Drain waits for the writes
	// that this machine's killed processes have left there.
	Shares []uint64
	Drain  func() error
	// Verify, if set, must pass before the slot is claimed and before it counts.
	Verify   func() error
	Progress func(message string)
}

// maxCollisions bounds how often an automatic join starts over. Every collision
// has a winner, so this is more hosts than start at once.
const maxCollisions = 32

type joiner struct {
	Config
	space  *Space
	origin ondisk.Origin
	plain  bool // it joins as sanlock does
}

// claimant writes the slot for a join: a Member with leasefs's record, a Plain without.
type claimant interface {
	writeClaim(timeout time.Duration) error
	// confirm waits until the given time and then finds the claim standing.
	confirm(ctx context.Context, until time.Duration) error
}

// Join claims a host ID and keeps renewing it, until Leave or Abandon.
func Join(ctx context.Context, s *Space, c Config) (*Member, error) {
	j := joiner{Config: c, space: s, origin: OriginOf(s.env, c.Shares)}
	for collisions := 0; ; collisions++ {
		chosen, err := j.choose(ctx)
		if err != nil {
			return nil, err
		}
		m, err := j.joinAt(ctx, chosen)
		if err == nil {
			return m, nil
		}
		if !errors.Is(err, errs.ErrNoHostID) || j.ID != 0 || collisions == maxCollisions {
			return nil, err
		}
	}
}

func (j *joiner) joinAt(ctx context.Context, chosen Host) (*Member, error) {
	e := j.space.env
	host, read, err := j.recheck(chosen)
	if err != nil {
		return nil, err
	}
	m := j.newMember(host)
	release, err := e.Reserve(reservation(m.nonce))
	if err != nil {
		return nil, err
	}
	if err = j.claim(ctx, m, host, read); err == nil {
		err = m.begin()
	}
	if err == nil {
		m.Start(m.renew, &m.calls.urgent)
	} else {
		m.End(err, 0)
	}
	e.Go(func() { m.releaseWhenSettled(release) })
	return m, err
}

// recheck is the read that a claim counts its time from. It fails unless the slot can still be had.
func (j *joiner) recheck(chosen Host) (host Host, read delta.Interval, err error) {
	if err := j.verify(); err != nil {
		return host, read, err
	}
	if chosen.Liveness == delta.Dead && j.Drain != nil {
		if err := j.Drain(); err != nil {
			return host, read, fmt.Errorf("waiting for the writes of host ID %d's last user: %w", chosen.ID, err)
		}
	}
	host, read, err = j.space.readOne(chosen.ID, j.Timeouts.IO)
	switch host = forClaiming(host); {
	case err != nil:
	case host.Problem != nil:
		err = host.Problem
	case host.Liveness != delta.Free && !j.inherits(host) && (chosen.Liveness != delta.Dead || host.raw != chosen.raw || !j.reclaims(host)):
		err = &InUseError{host}
	}
	return host, read, err
}

// claim writes the slot and sees whether the write stands. Every joiner reads
// the same T from the slot and writes within T of its read, so after 2T the
// last of them has landed, and its writer alone finds its own bytes:
//
//	A: read--write--------------2T--------------read: B's bytes, refused
//	B:    read----write--------------2T--------------read: its own, joined
func (j *joiner) claim(ctx context.Context, c claimant, from Host, read delta.Interval) error {
	stored := j.space.stored(from.Slot)
	if err := j.space.writeWithin(from.ID, read.Began, stored.IO, c.writeClaim); err != nil {
		return err
	}
	if !j.Private {
		delay := stored.Join()
		if !j.plain {
			j.report(fmt.Sprintf("claimed host ID %d; waiting %v to be sure that no other host did", from.ID, delay))
		}
		if err := c.confirm(ctx, j.space.env.Now()+delay); err != nil {
			return err
		}
		return j.verify()
	}
	return nil
}

// begin makes a member of a host whose claim has stood.
func (m *Member) begin() error {
	if err := m.testify(); err != nil {
		return err
	}
	m.joined, m.joinedAt = true, m.space.env.Now()
	if err := m.Check(); err != nil {
		return fmt.Errorf("claiming host ID %d took too long: %v", m.owner.Host, err)
	}
	return nil
}

func (m *Member) writeClaim(timeout time.Duration) error {
	return m.write(nextTimestamp(m.space.env, m.record), timeout)
}

// confirm renews while it waits, so that the claim does not expire and a restore shows.
func (m *Member) confirm(ctx context.Context, until time.Duration) error {
	e := m.space.env
	for last := false; !last; {
		if cause := env.Sleep(ctx, e, min(until-e.Now(), delta.RenewalPeriod)); cause != nil {
			// The slot is left to expire. A write that freed it could land on a
			// rival of the same generation, and free all its leases.
			return cause
		}
		if last = e.Now() >= until; last {
			if err := m.checkNotLate(); err != nil {
				return err
			}
		}
		m.unconfirmed = !last
		if err := m.rewriteClaim(); err != nil {
			return err
		}
	}
	return nil
}

// rewriteClaim writes the slot again if it is still ours. A rival's write that
// this one replaces is found missing by the rival, 2T later.
func (m *Member) rewriteClaim() error {
	hosts, read, err := m.space.readAll(m.slots, m.Timeouts.IO)
	if err != nil {
		return err
	}
	if host := hosts[m.owner.Host-1]; host.Problem != nil {
		return host.Problem
	} else if !m.owns(host) {
		return &InUseError{host}
	}
	return m.space.writeWithin(m.owner.Host, read.Began, m.verifyLimit, m.writeClaim)
}

// LateError reports that a slot was not written soon enough after it was read.
type LateError struct {
	ID          uint64
	Took, Limit time.Duration
}

func (e *LateError) Error() string {
	return fmt.Sprintf("claiming host ID %d took %v; the limit is the I/O timeout of %v", e.ID, e.Took, e.Limit)
}

// writeWithin writes a slot that no membership protects. A write that ends too
// long after the read may have replaced a rival's finished claim, so nothing more
// may be written.
func (s *Space) writeWithin(id uint64, readBegan, limit time.Duration, write func(timeout time.Duration) error) error {
	left := readBegan + limit - s.env.Now()
	if left > 0 {
		if err := write(left); err != nil {
			return err
		}
	}
	if took := s.env.Now() - readBegan; left <= 0 || took > limit {
		return &LateError{id, took.Round(time.Millisecond), limit}
	}
	return nil
}

func (j *joiner) report(message string) {
	if j.Progress != nil {
		j.Progress(message)
	}
}

func (j *joiner) verify() error {
	if j.Verify == nil {
		return nil
	}
	return j.Verify()
}

// NewNonce returns 16 random bytes.
func NewNonce(e env.Env) (n ondisk.Nonce) {
	for i := range n {
		n[i] = byte(e.Random())
	}
	return n
}
