package repair

import (
	"errors"
	"fmt"
	"math"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/rindex"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

func (s *space) indexLease() *paxos.Area {
	return &paxos.Area{
		Disks: []quorum.Disk{{Device: s.index.Device, Offset: s.layout().Lease().Offset}}, Lockspace: s.name, Name: ondisk.IndexLeaseName,
		Timeout: max(s.usual.IO, slots.DefaultIOTimeout), Geometry: s.geometry, NumHosts: s.numHosts,
	}
}

// awaitIndex waits for the end of the change to the index that is under way, if
// any. It gives up on a host that lives, but has not finished in 8T + W.
func (s *space) awaitIndex() (settled bool, err error) {
	var lver uint64
	for began := s.env.Now(); ; {
		lease, err := s.indexLease().Inspect()
		if errs.IsFlaw(err) {
			return true, nil // nobody can begin one
		} else if err != nil {
			return false, err
		}
		if len(lease.Holds) == 0 || lver != 0 && lease.Leader.Lver != lver {
			return true, nil
		}
		if s.hosts == nil {
			return false, nil
		}
		liveness, host, err := s.hosts.Judge(lease.Holds[0].Owner, readTimeout)
		switch {
		case errors.Is(err, errs.ErrDamaged), err == nil && (liveness.Gone() || host.Problem != nil):
			return true, nil
		case err != nil, liveness == delta.Live && s.env.Now()-began > host.Timeouts.Dead():
			return false, err
		case lver == 0:
			s.tell("waiting for host %d, which is changing the index", host.ID)
		}
		lver = lease.Leader.Lver
		if err := s.pause(); err != nil {
			return false, err
		}
	}
}

// withIndex runs change while no other host can change the index.
func (s *space) withIndex(c cover, change func(writer) error) error {
	if c != nobodyThere && s.ours() {
		return s.withIndexLease(change)
	}
	alone, err := s.alone("may be using this index or its resources")
	if err != nil {
		return err
	}
	if !s.ours() { // its host IDs are not ours to choose from
		return change(alone)
	}
	// The lease's journal keeps later hosts clear of a write of ours that is late.
	return s.withIndexLease(func(w writer) error {
		w.window = alone.window
		return change(w)
	})
}

func (s *space) withIndexLease(change func(writer) error) error {
	lease := s.indexLease()
	if _, err := lease.Inspect(); errs.IsFlaw(err) {
		return refusal("first mend the lease of the index")
	}
	m, err := s.joinAny("no host ID is free for taking the index's lease")
	if err != nil {
		return err
	}
	lease.Gate, lease.Timeout = m.Gate, s.usual.IO
	claim := paxos.NewClaim(s.env, lease, m.Owner(), m.Judge, ondisk.Tag{Command: hostName})
	claim.Blocking, claim.Tracker, claim.Drained = true, new(queue.Tracker), m.Drained
	defer func() {
		// Leaving, which follows, gives the lease up too, unless a write may still land.
		if !s.index.Device.Pending(0, math.MaxInt64) {
			_ = claim.Release()
		}
	}()
	for began := s.env.Now(); ; {
		err := claim.Acquire(s.ctx)
		conflict, held := errors.AsType[*queue.Conflict](err)
		switch {
		case err == nil:
			w, err := s.indexWriter(m, claim)
			if err != nil {
				return err
			}
			return change(w)
		case errors.Is(err, errs.ErrDamaged):
			return refusal(fmt.Sprintf("the index's lease cannot be taken (%v); mend that first", err))
		case !held:
			return err
		case s.env.Now()-began > 2*s.usual.Dead():
			return refusal(fmt.Sprintf("host %d keeps the index's lease; repair again later", conflict.Owner.Host))
		}
		if err := s.pause(); err != nil {
			return err
		}
	}
}

// indexWriter refuses while a lost holder's write may land, and undo the repair.
func (s *space) indexWriter(m *slots.Member, claim *paxos.Claim) (writer, error) {
	lost, deleted, err := rindex.ReadJournals(claim)
	if err != nil {
		return writer{}, err
	} else if len(lost) > 0 {
		return writer{}, refusal(fmt.Sprintf("host %d went silent while it changed the index; wait until it is back, or run leasefs forget, and repair again", lost[0].Writer.Host))
	}
	return writer{space: s, member: m, announce: func(entry int) error {
		return claim.Announce(ondisk.Journal{Change: ondisk.EditIndex, Entry: uint32(entry), Deleted: deleted})
	}}, nil
}
