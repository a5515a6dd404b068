package paxos

import "github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"

// Hold is one host's hold on a resource. The host may be dead.
type Hold struct {
	Owner  ondisk.Owner
	Shared bool
	Tag    ondisk.Tag // zero unless it describes this very hold
}

// Status is a resource as read. Its holds account for RELEASED flags and mode
// blocks, and an exclusive one comes first.
type Status struct {
	Leader  ondisk.Leader
	Holds   []Hold
	Waiters []ondisk.Owner // first to last
	Ended   bool           // it has a tombstone
}

// Inspect reads the resource. With an error that is errs.ErrDamaged or
// errs.ErrUnsupported it still returns the leader as read.
func (a *Area) Inspect() (Status, error) {
	v, err := a.read(everyHost)
	s := Status{Leader: v.leader, Ended: v.ended()}
	if err != nil {
		return s, err
	}
	if l := v.leader; l.Held() {
		b := v.Block(l.Owner.Host)
		if b.Released || b.Lver != l.Lver {
			// The block may have been read before the leader was written.
			again, err := a.read(l.Owner.Host)
			if err != nil {
				return s, err
			}
			b = again.Block(l.Owner.Host)
		}
		released := b.Released && v.flagCounts() || b.Lver > l.Lver
		if b.Tag.Generation != l.Owner.Generation || b.Tag.Lver != l.Lver {
			b.Tag = ondisk.Tag{}
		}
		if !released {
			s.Holds = append(s.Holds, Hold{l.Owner, l.Flags&ondisk.FlagShortHold != 0, b.Tag})
		}
	}
	for _, owner := range v.Sharers() {
		tag := v.Block(owner.Host).Tag
		if tag.Generation != owner.Generation {
			tag = ondisk.Tag{}
		}
		if len(s.Holds) == 0 || s.Holds[0].Owner != owner {
			s.Holds = append(s.Holds, Hold{owner, true, tag})
		}
	}
	q, _ := v.queue()
	for _, w := range q.Waiters {
		s.Waiters = append(s.Waiters, w.Owner)
	}
	return s, nil
}
