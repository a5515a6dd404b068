package lease

import (
	"errors"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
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
	// HeldFor is how long the first holder has held it exclusively by its own clock,
	// as of its last renewal. It is 0 if that does not tell.
	HeldFor time.Duration
	// Problem is the cause of Damaged or Unsupported.
	Problem error
}

// Holder is one host's hold on a resource.
type Holder struct {
	HostID     int
	Generation uint64
	Liveness   Liveness
	// HostName is empty if another generation has the host ID now.
	HostName string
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

// Inspect reads a resource. Bad records give a State, not an error.
func (ls *Lockspace) Inspect(r Resource) (ResourceStatus, error) {
	unusable := ls.usable(r)
	if errors.Is(unusable, ErrInvalid) || errors.Is(unusable, blockio.ErrTimeout) {
		return ResourceStatus{}, unusable
	}
	var found paxos.Status
	err := ls.onArea(r, func() (err error) {
		area := ls.area(r)
		area.Observe = ls.observer(r.name)
		found, err = area.Inspect()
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
			HostID: int(hold.Owner.Host), Generation: hold.Owner.Generation, Liveness: Liveness(liveness), HostName: nameOf(hold.Owner, host),
			PID: int(hold.Tag.PID), Command: hold.Tag.Command, Note: hold.Tag.Note,
		})
		s.HeldFor = max(s.HeldFor, heldFor(found.Leader, hold, host))
		s.State = s.State.with(hold.Shared, liveness.Gone())
	}
	for _, owner := range found.Waiters {
		// The queue is a hint, so a waiter that cannot be judged is left out.
		if liveness, host, err := ls.space.Judge(owner, ls.info.IOTimeout); err == nil && !liveness.Gone() {
			s.Waiters = append(s.Waiters, Waiter{int(owner.Host), owner.Generation, Liveness(liveness), nameOf(owner, host)})
		}
	}
	return s, nil
}

// nameOf returns the name in a slot only if that is the owner's own record.
func nameOf(owner ondisk.Owner, host slots.Host) string {
	if host.Slot.Owner != owner {
		return ""
	}
	return host.Slot.Name
}

// heldFor compares two timestamps from one life of one host, so from one clock.
func heldFor(l ondisk.Leader, hold paxos.Hold, host slots.Host) time.Duration {
	const century = 100 * 365 * 24 * 3600
	renewed := host.Slot.Timestamp
	if hold.Shared || host.Problem != nil || host.Slot.Owner != hold.Owner || renewed <= l.Timestamp || renewed-l.Timestamp > century {
		return 0
	}
	return time.Duration(renewed-l.Timestamp) * time.Second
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

func fields(from []ondisk.Field) []Field {
	to := make([]Field, len(from))
	for i, f := range from {
		to[i] = Field(f)
	}
	return to
}
