package paxos

// stage is how far a claim has come with one lver. Retract leads back to idle from
// any of them.
//
//	idle ──────────────► proposed ──► won
//	  └──► covering ────────┘
type stage int

const (
	idle stage = iota
	// covering has begun a ballot, which has replaced the RELEASED flag that frees our host's last leader.
	covering
	// proposed has accepted itself as the owner, and so may be chosen at any time.
	proposed
	won
)

func (c *Claim) cover(lver uint64) {
	if c.stage == idle || c.lver != lver {
		c.stage, c.lver = covering, lver
	}
}

func (c *Claim) propose(lver uint64) { c.stage, c.lver, c.tag.Lver = proposed, lver, lver }
func (c *Claim) win()                { c.stage, c.since = won, c.lver }
func (c *Claim) letGo()              { c.stage, c.lver = idle, 0 }

// mark is what our block is to say about sharing.
//
//	unmarked ──► sharing ──► unsharing ──► unmarked
type mark int

const (
	unmarked  mark = iota
	sharing        // every write sets SHARED
	unsharing      // every write clears it, until one is known to have landed
)
