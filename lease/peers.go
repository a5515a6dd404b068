package lease

import (
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/format"
)

// Liveness is what this host can tell about another, from the reads it has made.
type Liveness string

const (
	HostLive    = Liveness(delta.Live)    // seen to renew within 8T
	HostUnknown = Liveness(delta.Unknown) // not watched for long enough, or its slot is unusable
	HostFailing = Liveness(delta.Failing) // silent for 8T
	HostDead    = Liveness(delta.Dead)    // silent for 8T + W, or succeeded by a later generation
	HostFree    = Liveness(delta.Free)    // it has left
)

// HostStatus is a host's slot as just read.
type HostStatus struct {
	ID           int
	Slot         []Field
	Liveness     Liveness
	FenceTimeout time.Duration
	Name         string
	Generation   uint64
	// Silent is how long the slot has been seen not to change. The host is dead,
	// and its leases are free, when that is more than Expiry.
	Silent, Expiry time.Duration
	// Problem is why the slot is unusable: it is ErrDamaged or ErrUnsupported.
	Problem error
}

// Hosts reads the slot of every host ID that was ever used, or is unusable.
// Liveness shows over time, so without a Host call it at least every 8T.
func (ls *Lockspace) Hosts() ([]HostStatus, error) {
	peers, err := ls.format.Peers()
	return hostStatuses(peers), err
}

// Host reads one of the slots that Hosts lists. For any other the error is ErrNotFound.
func (ls *Lockspace) Host(id int) (HostStatus, error) {
	peer, err := ls.format.Peer(id)
	return hostStatus(peer), err
}

// KnownHosts is Hosts as last read, without I/O and without their Slot. One that
// has not been read for 8T is unknown.
func (ls *Lockspace) KnownHosts() (known []HostStatus) { return hostStatuses(ls.format.KnownPeers()) }

func hostStatuses(peers []format.Peer) (hosts []HostStatus) {
	for _, p := range peers {
		hosts = append(hosts, hostStatus(p))
	}
	return hosts
}

func hostStatus(p format.Peer) HostStatus {
	return HostStatus{
		ID: int(p.Host), Slot: fields(p.Record), Liveness: Liveness(p.Liveness), FenceTimeout: p.Timeouts.Fence, Name: p.Name, Generation: p.Generation,
		Silent: p.Silent, Expiry: p.Timeouts.Dead(), Problem: p.Problem,
	}
}
