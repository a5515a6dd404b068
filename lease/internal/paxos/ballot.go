package paxos

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
)

// errAborted says that another host got ahead. It is always retried.
var errAborted = errors.New("ballot aborted")

// ballot runs one ballot for lver, starting from what first showed. It returns
// the value chosen, which may name another host, and the last scan. After an
// error in phase 2 our value may yet be chosen.
func (c *Claim) ballot(first view, lver uint64) (ondisk.Value, view, error) {
	mbal, err := first.nextMbal(c.me.Host)
	if err != nil {
		return ondisk.Value{}, view{}, err
	}
	block := ondisk.Block{Mbal: mbal, Lver: lver}
	if own := first.block(c.me.Host); own.Lver == lver {
		// Ours may be the only record of a value already chosen.
		block.Bal, block.Value, block.Released = own.Bal, own.Value, own.Released
	}

	// Phase 1: shut out lower ballots and learn what they accepted.
	scan, err := c.writeThenScan(block, first.leader)
	if err != nil {
		return ondisk.Value{}, view{}, fmt.Errorf("ballot %d phase 1: %w", mbal, err)
	}
	// An accepted value may already be chosen, so it outranks our own.
	value, err := scan.accepted(lver)
	if err != nil {
		return ondisk.Value{}, view{}, err
	}
	if value.Owner.Host == 0 {
		value = ondisk.Value{Owner: c.me, Timestamp: env.Timestamp(c.env)}
		c.lver = lver
	}

	// Phase 2: accept the value. It is chosen unless a higher ballot has begun.
	block.Bal, block.Value = mbal, value
	if value.Owner == c.me && c.lver == lver {
		c.tag.Generation, c.tag.Lver = c.me.Generation, lver
		block.Tag = c.tag
	}
	if scan, err = c.writeThenScan(block, first.leader); err != nil {
		return ondisk.Value{}, view{}, fmt.Errorf("ballot %d phase 2: %w", mbal, err)
	}
	return value, scan, nil
}

// writeThenScan aborts if a later ballot has begun, or if the leader is no
// longer the one that allowed this ballot, unless it was committed for us.
func (c *Claim) writeThenScan(block ondisk.Block, allowedBy ondisk.Leader) (view, error) {
	scan, err := c.area.writeThenRead(c.area.blockWriter(c.me.Host, block), everyHost)
	if err != nil {
		return view{}, err
	}
	l := scan.leader
	forUs := l.Lver == block.Lver && l.Held() && l.Owner == c.me && l.NumHosts == allowedBy.NumHosts
	if scan.outranks(block) || l != allowedBy && !forUs {
		return view{}, errAborted
	}
	return scan, nil
}
