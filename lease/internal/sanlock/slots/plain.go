package slots

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Plain is a slot that is written as sanlock writes it: with no record of leasefs's
// and no witness. Nothing renews it or stops its holders, so peers allow it the longest W.
type Plain struct {
	Space  *Space
	ID     uint64
	Slot   ondisk.Slot   // as last read or written
	ReadAt time.Duration // when that read began
	IO     time.Duration // the T to publish
}

// plainClaim is a join by a Plain.
type plainClaim struct {
	*Plain
	claim       ondisk.Leader
	readTimeout time.Duration
}

// Join claims the slot and leaves it held. The Timeouts of c limit only the reads.
func (p *Plain) Join(ctx context.Context, c Config) error {
	s := p.Space
	if err := p.checkJoin(); err != nil {
		return err
	}
	// It heeds the witnesses of mounts, though it writes none.
	settings, _, err := s.area.ReadSettings(c.Timeouts.IO)
	if err != nil && !errors.Is(err, blockio.ErrPastEnd) {
		return err
	}
	s.WithWitnesses(int(settings.Hosts))
	c.ID = p.ID
	j := joiner{Config: c, space: s, origin: OriginOf(s.env, c.Shares), plain: true}
	chosen, err := j.choose(ctx)
	if err != nil {
		return err
	}
	host, read, err := j.recheck(chosen)
	if err != nil {
		return err
	}
	p.Slot = host.Slot
	claim := p.renewed()
	claim.Owner, claim.Name = ondisk.Owner{Host: p.ID, Generation: host.nextGeneration()}, c.Name
	// A claim that loses can land late, on the winner, who is then judged by it.
	claim.IOTimeout = max(claim.IOTimeout, p.Slot.IOTimeout)
	return j.claim(ctx, plainClaim{p, claim, c.Timeouts.IO}, host, read)
}

// checkJoin refuses before any wait.
func (p *Plain) checkJoin() error {
	var tooSlow error
	if most := MaxIOTimeout / time.Second; p.Slot.IOTimeout > uint16(most) {
		tooSlow = fmt.Errorf("%w: the slot's io_timeout is %d, and joining would wait twice that; the limit is %d", errs.ErrInvalid, p.Slot.IOTimeout, most)
	}
	_, unwritable := p.Slot.Sector(p.Space.area.Device.SectorSize())
	return cmp.Or(checkClaim(p.ID, p.Slot), tooSlow, unwritable)
}

func (c plainClaim) writeClaim(timeout time.Duration) error { return c.write(c.claim, timeout) }

// confirm knows the claim by its bytes, since it has no nonce.
func (c plainClaim) confirm(ctx context.Context, until time.Duration) error {
	s := c.Space
	if err := env.Sleep(ctx, s.env, until-s.env.Now()); err != nil {
		return err
	}
	switch host, read, err := s.readOne(c.ID, c.readTimeout); {
	case err != nil, host.Problem != nil:
		return cmp.Or(err, host.Problem)
	case host.Slot != c.Slot:
		return &InUseError{host}
	case s.stored(c.Slot).IO > c.IO:
		c.ReadAt = read.Began
		return c.Renew()
	}
	return nil
}

// Renew writes another timestamp, and our T.
func (p *Plain) Renew() error { return p.replace(p.renewed()) }

// Free gives up the slot, and with it every lease of its host.
func (p *Plain) Free() error {
	free := p.Slot.Leader
	free.Timestamp = 0
	return p.replace(free)
}

func (p *Plain) renewed() ondisk.Leader {
	l := p.Slot.Leader
	l.Timestamp, l.IOTimeout = nextTimestamp(p.Space.env, l), uint16(p.IO/time.Second)
	return l
}

func (p *Plain) replace(l ondisk.Leader) error {
	return p.Space.writeWithin(p.ID, p.ReadAt, p.Space.stored(p.Slot).IO, func(left time.Duration) error { return p.write(l, left) })
}

func (p *Plain) write(l ondisk.Leader, timeout time.Duration) error {
	sector, err := l.Sector(p.Space.area.Device.SectorSize())
	if err != nil {
		return err
	}
	p.Slot = ondisk.DecodeSlot(sector)
	return p.Space.area.Device.Write(sector, p.Space.offset(p.ID), timeout)
}
