package lease

import (
	"errors"
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/ondisk"
	"github.com/leasefs/leasefs/lease/internal/paxos"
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

// State sums up a resource.
type State string

const (
	Free        State = "free"
	Exclusive   State = "exclusive"
	Shared      State = "shared"
	Expired     State = "expired" // only hosts that are dead or have left hold it
	Damaged     State = "damaged"
	Unsupported State = "unsupported"
)

// Field is one line of a record, as "sanlock direct read_leader" prints it.
type Field struct {
	Label, Value string
}

// ResourceStatus is a resource as just read.
type ResourceStatus struct {
	Leader  []Field
	State   State
	Holders []Holder
	Waiters []Waiter // first to last
	// Problem is the cause of Damaged or Unsupported.
	Problem error
}

// Holder is one host's hold on a resource.
type Holder struct {
	HostID     int
	Generation uint64
	Liveness   Liveness
	HostName   string
	// PID is 0 unless the holder is a leasefs host that named its process.
	PID     int
	Command string
	Note    string
}

// Waiter is a leasefs host on which some caller waits for a resource.
type Waiter struct {
	HostID     int
	Generation uint64
	Liveness   Liveness
	HostName   string
}

// HostStatus is a host's slot as just read.
type HostStatus struct {
	ID           int
	Slot         []Field
	Liveness     Liveness
	FenceTimeout time.Duration
	// Problem is why the slot is unusable: it is ErrDamaged or ErrUnsupported.
	Problem error
}

// Inspect reads a resource. Bad records give a State, not an error.
func (ls *Lockspace) Inspect(r Resource) (ResourceStatus, error) {
	unusable := ls.usable(r)
	if errors.Is(unusable, ErrInvalid) {
		return ResourceStatus{}, unusable
	}
	var found paxos.Status
	err := ls.onArea(r, func() (err error) {
		found, err = ls.area(r).Inspect()
		return err
	})
	if unusable != nil {
		found.Holds, found.Waiters, err = nil, nil, unusable
	}
	s := ResourceStatus{Leader: fields(found.Leader.ResourceFields()), State: Free, Problem: err}
	switch {
	case errors.Is(err, ErrUnsupported):
		s.State = Unsupported
	case errors.Is(err, ErrDamaged):
		s.State = Damaged
	case err != nil:
		return ResourceStatus{}, err
	}
	for _, hold := range found.Holds {
		liveness, host, err := ls.space.Judge(hold.Owner, ls.info.IOTimeout)
		if errors.Is(err, ErrDamaged) {
			s.State, s.Problem = Damaged, err
			break
		} else if err != nil {
			return ResourceStatus{}, err
		}
		s.Holders = append(s.Holders, Holder{
			HostID: int(hold.Owner.Host), Generation: hold.Owner.Generation, Liveness: Liveness(liveness), HostName: host.Slot.Name,
			PID: int(hold.Tag.PID), Command: hold.Tag.Command, Note: hold.Tag.Note,
		})
		s.State = s.State.with(hold.Shared, liveness.Gone())
	}
	for _, owner := range found.Waiters {
		// The queue is a hint, so a waiter that cannot be judged is left out.
		if liveness, host, err := ls.space.Judge(owner, ls.info.IOTimeout); err == nil && !liveness.Gone() {
			s.Waiters = append(s.Waiters, Waiter{int(owner.Host), owner.Generation, Liveness(liveness), host.Slot.Name})
		}
	}
	return s, nil
}

// with returns the state after one more hold. An exclusive hold comes first.
func (s State) with(shared, gone bool) State {
	switch {
	case s == Exclusive || s == Shared:
		return s
	case gone:
		return Expired
	case shared:
		return Shared
	}
	return Exclusive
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

func everUsed(h delta.Host) bool {
	return h.Slot.Owner != ondisk.Owner{} || errors.Is(h.Problem, ErrDamaged)
}

func hostStatus(h delta.Host) HostStatus {
	return HostStatus{int(h.ID), fields(h.Slot.SlotFields()), Liveness(h.Liveness), h.Timeouts.Fence, h.Problem}
}

func fields(from []ondisk.Field) []Field {
	to := make([]Field, len(from))
	for i, f := range from {
		to[i] = Field(f)
	}
	return to
}
