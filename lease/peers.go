package lease

import (
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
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
	hosts, err := ls.space.Hosts(ls.storage.Geometry.MaxHosts(), ls.info.IOTimeout)
	var used []HostStatus
	for _, h := range hosts {
		if everUsed(h) {
			used = append(used, hostStatus(h))
		}
	}
	return used, err
}

// Host reads one of the slots that Hosts lists. For any other the error is ErrNotFound.
func (ls *Lockspace) Host(id int) (HostStatus, error) {
	if id >= 1 && id <= ls.storage.Geometry.MaxHosts() {
		if h, err := ls.space.Host(uint64(id), ls.info.IOTimeout); err != nil || everUsed(h) {
			return hostStatus(h), err
		}
	}
	return HostStatus{}, fmt.Errorf("%w: host ID %d was never used", ErrNotFound, id)
}

func everUsed(h slots.Host) bool {
	return h.Slot.Owner != ondisk.Owner{} || errors.Is(h.Problem, ErrDamaged)
}

func hostStatus(h slots.Host) HostStatus {
	s := hostSummary(h)
	s.Slot = fields(h.Slot.SlotFields())
	return s
}

func hostSummary(h slots.Host) HostStatus {
	return HostStatus{
		ID: int(h.ID), Liveness: Liveness(h.Liveness), FenceTimeout: h.Timeouts.Fence, Name: h.Slot.Name, Generation: h.Slot.Owner.Generation,
		Silent: h.Silent, Expiry: h.Timeouts.Dead(), Problem: h.Problem,
	}
}

// KnownHosts is Hosts as last read, without I/O and without their Slot. One that
// has not been read for 8T is unknown.
func (ls *Lockspace) KnownHosts() (known []HostStatus) {
	for _, h := range ls.space.Known(delta.Timeouts{IO: ls.info.IOTimeout}.Fail()) {
		if everUsed(h) {
			known = append(known, hostSummary(h))
		}
	}
	return known
}
