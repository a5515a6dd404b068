package area

import (
	"cmp"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// EditionOf returns that of the resource with that life.
func EditionOf(v store.View, life uint64) grant.Edition {
	e := grant.Edition{Life: life}
	for i := range v.Blocks {
		if b := &v.Blocks[i]; b.Life == life {
			e.Remade += b.Remade
		}
	}
	return e
}

// Remake is for a claim that does nothing else. The block goes on showing the host's others.
func (c *Claim) Remake(nonce uint64) error {
	return c.with(func() error {
		v, err := c.scan(false)
		if err = cmp.Or(err, c.member.Recovering(), c.checkLife(v.View)); err != nil {
			return err
		}
		if c.own.enter(c.Life); c.own.Life != c.Life {
			return &EndedError{}
		}
		c.own.Remade = nonce
		return c.write()
	})
}
