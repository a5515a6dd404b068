package native

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
	"github.com/leasefs/leasefs/lease/internal/native/member"
	"github.com/leasefs/leasefs/lease/internal/native/store"
)

// Peers also lists those that have knocked and got no further, since they keep a slot shut.
func (ls *Lockspace) Peers() (peers []format.Peer, err error) {
	err = ls.read(func(c *catalogue) error {
		doors, err := c.set.Doors()
		if err != nil {
			return err
		}
		var all []format.Peer
		for _, p := range c.set.Peers() {
			all = append(all, peerOf(p, recordOf(c.set, p)))
		}
		for _, o := range member.Occupants(c.set, doors) {
			if p := o.Peer; uint64(o.HostID) != p.Host.Host {
				p.Heartbeat = layout.Heartbeat{Host: delta.Owner{Host: uint64(o.HostID)}, Name: o.Name, Timeouts: c.set.Timeouts}
				p.Liveness = o.Liveness
				all = append(all, peerOf(p, recordOf(c.set, p)))
			}
		}
		peers = byHostID(c.set, all)
		return nil
	})
	return peers, err
}

func (ls *Lockspace) Peer(id int) (format.Peer, error) {
	peers, err := ls.Peers()
	if i := slices.IndexFunc(peers, func(p format.Peer) bool { return p.Host == uint64(id) }); i >= 0 {
		return peers[i], nil
	}
	return format.Peer{}, cmp.Or(err, errNeverUsed(id))
}

func errNeverUsed(id int) error {
	return fmt.Errorf("%w: host ID %d was never used", errs.ErrNotFound, id)
}

func (ls *Lockspace) KnownPeers() []format.Peer {
	set := ls.last().set
	var all []format.Peer
	for _, p := range set.Peers() {
		if !p.Liveness.Gone() && ls.env.Now()-p.ReadAt > (delta.Timeouts{IO: ls.options.IOTimeout}).Fail() {
			p.Liveness = delta.Unknown
		}
		all = append(all, peerOf(p, nil))
	}
	return byHostID(set, all)
}

func peerOf(p store.Peer, record []format.Field) format.Peer {
	return format.Peer{Owner: p.Host, Verdict: delta.Verdict{Liveness: p.Liveness, Timeouts: p.Timeouts, Silent: p.Silent}, Name: p.Name, Record: record, Problem: p.Problem}
}

// byHostID keeps one slot for each: the one that lives, or else one that is to be forgotten.
func byHostID(set *store.Set, peers []format.Peer) []format.Peer {
	order := []delta.Liveness{delta.Live, delta.Failing, delta.Unknown, delta.Dead, delta.Free}
	peers = slices.DeleteFunc(peers, func(p format.Peer) bool { return p.Host == 0 || p.Host > uint64(set.Hosts) && p.Liveness == delta.Free })
	slices.SortStableFunc(peers, func(a, b format.Peer) int {
		return cmp.Or(cmp.Compare(a.Host, b.Host), slices.Index(order, a.Liveness)-slices.Index(order, b.Liveness), cmp.Compare(b.Generation, a.Generation))
	})
	return slices.CompactFunc(peers, func(a, b format.Peer) bool { return a.Host == b.Host })
}

// recordOf spells a heartbeat as sanlock does a slot.
func recordOf(set *store.Set, p store.Peer) []format.Field {
	r := leader{name: p.Name, owner: p.Host, io: p.Timeouts.IO}
	if p.Liveness != delta.Free {
		r.timestamp = timestamp(p.Clock)
	}
	return append(r.fields(set), field("extra1", 0), field("extra2", 0), field("extra3", 0))
}
