package mend

import (
	"bytes"
	"errors"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
)

func (s *space) indexLease() *paxos.Area {
	return &paxos.Area{
		Disks: []paxos.Disk{{Device: s.index.Device, Offset: s.index.offset + s.geometry.Align}}, Lockspace: s.name, Name: ondisk.IndexLeaseName,
		Timeout: max(s.usual.IO, usualIO), Geometry: s.geometry, NumHosts: s.numHosts,
	}
}

// awaitIndex waits for the end of the change to the index that is under way, if
// any. It gives up on a host that lives, but has not finished in 8T + W.
func (s *space) awaitIndex() (settled bool, err error) {
	var lver uint64
	for began := s.env.Now(); ; {
		lease, err := s.indexLease().Inspect()
		if errors.Is(err, errs.ErrDamaged) || errors.Is(err, errs.ErrUnsupported) {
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
	// The host IDs of another product's lockspace are not ours to choose from.
	if c == nobodyThere || !s.ours() {
		w, err := s.alone("may be using this index or its resources")
		if err != nil {
			return err
		}
		return change(w)
	}
	lease := s.indexLease()
	if _, err := lease.Inspect(); errors.Is(err, errs.ErrDamaged) || errors.Is(err, errs.ErrUnsupported) {
		return refusal("first mend the lease of the index")
	}
	m, err := s.joinAny("no host ID is free for taking the index's lease")
	if err != nil {
		return err
	}
	lease.Gate, lease.Timeout = m.Gate, s.usual.IO
	claim := paxos.NewClaim(s.env, lease, m.Owner(), m.Judge, ondisk.Tag{Command: hostName})
	claim.Patient, claim.Lookout = true, new(paxos.Lookout)
	// Leaving, which follows, gives the lease up even if this fails.
	defer claim.Release()
	for began := s.env.Now(); ; {
		err := claim.Acquire(s.ctx)
		conflict, held := errors.AsType[*paxos.Conflict](err)
		switch {
		case err == nil:
			return change(writer{space: s, member: m})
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

// mendIndex mends those of the faults that are still there, now that the index stands still.
func (s *space) mendIndex(due []*fault, w writer) error {
	now, err := s.surveyIndex()
	if err != nil {
		return err
	}
	for _, f := range due {
		if i := slices.IndexFunc(now, f.same); i < 0 {
			f.Steps = string(errChanged)
		} else if err := f.try(now[i], w); err != nil {
			return err
		}
	}
	return nil
}

// edit changes one sector of the index.
func (c *catalog) edit(w writer, n int, change func(sector []byte) error) error {
	at := c.index.plus(c.geometry.Sectors(n))
	old, err := c.read(at, c.geometry.Sectors(1))
	if err != nil {
		return err
	}
	sector := slices.Clone(old)
	if err := change(sector); err != nil || bytes.Equal(sector, old) {
		return err
	}
	return w.replace(at, old, sector)
}

// mendHeader sees to the ledger first: a sound header lets hosts create again,
// and without a ledger they overlook what was deleted from areas now in use.
func (c *catalog) mendHeader(w writer) (string, error) {
	if _, found := ondisk.DecodeLedger(c.header); !found && ledgerLost(c.header) && !c.ledgerIsNewer() && (c.highest > 0 || c.unsure) {
		if err := c.raiseLedger(w, c.deleted); err != nil {
			return "", err
		}
	}
	return "wrote it from the lockspace's settings", c.edit(w, 0, func(sector []byte) error {
		clear(sector[:extensionAt])
		ondisk.NewIndexHeader(c.geometry, c.name, c.index.offset).Encode(sector)
		return nil
	})
}

// ledgerLost reports whether a header's sector with no sound ledger may have had one.
func ledgerLost(sector []byte) bool {
	return ondisk.Blank(sector[:extensionAt]) || !ondisk.Blank(sector[extensionAt:ondisk.MinSector])
}

// setEntry gives an entry a name, or with none frees it.
func (c *catalog) setEntry(w writer, i int, name string) error {
	var e ondisk.Entry
	if name != "" {
		e = ondisk.Entry{Offset: uint64(c.AreaOf(i)), Name: name}
	}
	at, size := i*ondisk.EntrySize, c.geometry.SectorSize
	err := c.edit(w, 1+at/size, func(sector []byte) error {
		if ondisk.DecodeEntry(sector[at%size:]) != c.Entry(i) {
			return errChanged
		}
		e.Encode(sector[at%size:])
		return nil
	})
	if err == nil && name != "" && !slices.Contains(c.names[name], i) {
		c.names[name] = append(c.names[name], i)
	}
	return err
}

// raiseLedger makes new resources start above lver. Without a sound ledger, the
// areas bound what it had: each new resource starts above the last in its area.
func (c *catalog) raiseLedger(w writer, lver uint64) error {
	if c.ledgerIsNewer() {
		return refusal("the ledger would have to be written, and its version is unknown")
	}
	return c.edit(w, 0, func(sector []byte) error {
		ledger, found := ondisk.DecodeLedger(sector)
		if !found {
			ledger.Lver = c.highest
		}
		if !found && c.unsure && ledgerLost(sector) {
			if c.HighestToken == nil {
				return refusal("a damaged area may hide the last token of a deleted resource; mend that first, " +
					"or repair with --highest-token N, where N is at least the highest token that any resource has had")
			}
			ledger.Lver = max(ledger.Lver, *c.HighestToken)
		}
		ledger.Lver, ledger.Used = max(ledger.Lver, lver), max(ledger.Used, uint32(c.used))
		ledger.Encode(sector)
		return nil
	})
}

// reconcile settles an entry that disagrees with its area. No ballot can begin
// there: one needs the entry and the leader to have the same name.
func (c *catalog) reconcile(w writer, i int) (string, error) {
	a, err := c.readArea(c.areaOf(i))
	if err != nil {
		return "", err
	}
	name, listed := a.leader.Name, c.Entry(i) != ondisk.Entry{}
	if a.flaw == nil && a.leader.Lockspace != c.name {
		return "", refusal("its holder and its tokens are no longer on record; unmount on every host, and free the entry with leasefs direct update -z 1")
	}
	for _, other := range c.unlisted {
		if a.flaw == nil && !a.cleared() && other.Name == name && !c.indexCovers(other.place) {
			return "", refusal(sameName(other.place) + "; " + stepsTwins)
		}
	}
	// At or below the ledger, its name may have been deleted with higher tokens.
	floor := max(c.ledger.Lver, c.deleted)
	if a.flaw != nil || a.cleared() || name == "" || len(c.names[name]) > 0 || floor > 0 && a.lver() <= floor {
		return c.remove(w, i, a)
	}
	if listed {
		// The name that goes may be the one that it was granted under.
		if err := c.retire(w, a); err != nil {
			return "", err
		}
	}
	return fmt.Sprintf("listed %q there", name), c.setEntry(w, i, name)
}

// retire sees to it that a name can be made again elsewhere: nobody holds the
// area, and new tokens will be above its own.
func (c *catalog) retire(w writer, a *area) error {
	holders := a.holders()
	for _, host := range a.bad {
		slot, err := c.hosts.Host(host, readTimeout)
		if err != nil {
			return err
		}
		holders = append(holders, ondisk.Owner{Host: host, Generation: max(slot.Slot.Owner.Generation, c.generations[host])})
	}
	if err := c.awaitGone("may hold the lease in this entry's area", holders...); err != nil {
		return err
	}
	lver := a.lver()
	if slices.ContainsFunc(a.bad, func(h uint64) bool { return a.flaw != nil || maySetBack(a.leader, h) }) {
		if c.HighestToken == nil {
			return refusal("the last token of this entry's resource is lost; repair with --highest-token N, where N is at least the highest that it has had")
		}
		lver = max(lver, *c.HighestToken)
	}
	if lver == 0 {
		return nil
	}
	return c.raiseLedger(w, lver)
}

// remove deletes as a host does: the ledger, the entry, and then the leader.
func (c *catalog) remove(w writer, i int, a *area) (string, error) {
	if err := c.retire(w, a); err != nil {
		return "", err
	}
	if err := c.setEntry(w, i, ""); err != nil || a.flaw != nil || a.cleared() {
		return "freed the entry", err
	}
	l := a.leader
	l.Magic, l.Lver, l.Timestamp = ondisk.ClearedMagic, a.lver(), 0
	return fmt.Sprintf("deleted this copy of %q; new resources start above its lver of %d", l.Name, l.Lver), w.writeLeader(a, l)
}
