package paxos

import (
	"errors"

	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// Once the leader is free, RELEASED matters only if another host's commit lands
// late. So the flag can wait a moment, and the host's next ballot, which would
// overwrite it anyway, can take its place. To other hosts that is a release
// whose second write was slow.

// Free does the first half of releasing an exclusive hold on one disk: it frees
// the leader. It reports whether it has. Release must follow, or if so Inherit.
func (c *Claim) Free() (bool, error) {
	if !c.won || c.marked || c.masking != 0 || len(c.area.Disks) > 1 {
		return false, nil
	}
	began := c.env.Now()
	v, own, err := c.reread()
	if err != nil && !errors.Is(err, ErrReplaced) {
		return false, err
	}
	if l := v.leader; err != nil || !c.owns(own) || c.announcing(own) || l.Lver != c.lver || l.Owner != c.me {
		return false, nil
	}
	if !c.known.ok {
		c.known = known{v.leader, own, began, true}
	}
	if err := c.freeLeader(v); err != nil {
		return false, err
	}
	c.owed, c.lver, c.won = c.lver, 0, false
	return true, nil
}

// Queued reports whether our block may show a ticket, which others would wait for.
func (c *Claim) Queued() bool { return c.place.published != 0 }

// Inherit takes over what is left of a claim after Free. c must not have begun.
func (c *Claim) Inherit(freed *Claim) {
	c.owed, c.known, c.place.published = freed.owed, freed.known, freed.place.published
	c.area.Geometry, c.area.NumHosts = freed.area.Geometry, freed.area.NumHosts // a better guess
}

// owes reports whether our block lacks the flag of an lver that we have freed.
func (c *Claim) owes(own ondisk.Block) bool {
	return c.owed != 0 && own.Lver == c.owed && !own.Released
}

// owesNow reports whether the flag cannot wait: a late commit has undone our
// free leader, and without the flag we would win that lver a second time.
func (c *Claim) owesNow(v view) bool {
	l := v.leader
	return c.owes(v.block(c.me.Host)) && (l.Lver < c.owed || l.Lver == c.owed && l.Held())
}
