package paxos

import "github.com/leasefs/leasefs/lease/internal/ondisk"

// Hold is one host's hold on a resource. The host may be dead.
type Hold struct {
	Owner  ondisk.Owner
	Shared bool
	Tag    ondisk.Tag // zero unless it describes this very hold
}

// Inspect reads the first disk and returns the leader and the holds, which
// account for RELEASED flags and mode blocks. With an error that is
// errs.ErrDamaged or errs.ErrUnsupported it still returns the leader as read.
func (a *Area) Inspect() (ondisk.Leader, []Hold, error) {
	v, err := a.readCopy(a.Disks[0], everyHost)
	if err != nil {
		return v.leader, nil, err
	}
	var holds []Hold
	if l := v.leader; l.Held() {
		b := v.block(l.Owner.Host)
		if b.Released || b.Lver != l.Lver {
			// The block may have been read before the leader was written.
			again, err := a.readCopy(a.Disks[0], l.Owner.Host)
			if err != nil {
				return l, nil, err
			}
			b = again.block(l.Owner.Host)
		}
		released := b.Released && l.Writer.Host != l.Owner.Host || b.Lver > l.Lver
		if b.Tag.Generation != l.Owner.Generation || b.Tag.Lver != l.Lver {
			b.Tag = ondisk.Tag{}
		}
		if !released {
			holds = append(holds, Hold{Owner: l.Owner, Tag: b.Tag})
		}
	}
	for _, owner := range v.sharers() {
		if len(holds) == 0 || holds[0].Owner != owner {
			holds = append(holds, Hold{Owner: owner, Shared: true})
		}
	}
	return v.leader, holds, nil
}
