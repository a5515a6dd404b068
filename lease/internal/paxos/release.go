package paxos

import (
	"errors"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// ErrReplaced reports that the area was cleared or formatted under a claim.
var ErrReplaced = errors.New("the resource was deleted or formatted while it was held")

// Release ends the claim, whether it was won or given up. After an error the
// lease may still be ours on disk, and Release must be called again.
//
// The leader is freed before RELEASED is set. No host can advance until the
// first of the two has landed, so that write cannot be a late one.
func (c *Claim) Release() error {
	if c.lver == 0 {
		return nil
	}
	v, own, err := c.reread()
	if errors.Is(err, ErrReplaced) || err == nil && own.Released {
		c.lver = 0
		return nil
	}
	if err != nil {
		return err
	}
	l, won := v.leader, c.won.Owner == c.me
	named := l.Lver == c.lver && l.Owner == c.me
	if named && (l.Held() || !v.unanimous) || won && l.Lver < c.lver {
		if err := c.area.writeLeader(c.commit(l, ondisk.Value{Owner: c.me}, c.lver)); err != nil {
			return err
		}
	}
	// The values stay: they may be the only record of the decision.
	own.Released, own.Tag = true, ondisk.Tag{}
	if err := c.area.onMajority(c.area.blockWriter(c.me.Host, own)); err != nil {
		return err
	}
	c.lver = 0
	return nil
}

// reread returns our block as it is on disk, if it is still about this claim.
func (c *Claim) reread() (view, ondisk.Block, error) {
	if err := c.area.settled(); err != nil {
		return view{}, ondisk.Block{}, err
	}
	v, err := c.area.read(c.me.Host)
	own := v.block(c.me.Host)
	if flaw, ok := errors.AsType[*ondisk.Flaw](err); ok && flaw.Replaced || err == nil && own.Lver != c.lver {
		err = ErrReplaced
	}
	return v, own, err
}

// SetNote changes the note of a lease that is held.
func (c *Claim) SetNote(note string) error {
	_, own, err := c.reread()
	if err != nil {
		return err
	}
	own.Tag = c.tag
	own.Tag.Note = note
	return c.area.onMajority(c.area.blockWriter(c.me.Host, own))
}

// Clear ends a lease that is held by making its area no resource any more. The
// leader keeps its lver, so that a later resource here can start above it.
func (c *Claim) Clear() error {
	v, _, err := c.reread()
	if err != nil {
		return err
	}
	l := v.leader
	l.Magic, l.Lver, l.Timestamp = ondisk.ClearedMagic, c.lver, 0
	l.Writer, l.WriteTimestamp = c.me, env.Timestamp(c.env)
	return c.area.writeLeader(l)
}
