package lease

import (
	"errors"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
)

// State sums up a resource.
type State string

const (
	Free        State = "free"
	Exclusive   State = "exclusive"
	Shared      State = "shared"
	Pinned      State = "pinned"  // and no live host holds it otherwise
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
	// Slots is the AcquireOptions.Slots of its holders and pins.
	Slots int
	Pins  []Pin
	// Modified is when it was made, or as [Host.Touch] has said. It is zero if the format does not tell.
	Modified time.Time
	Edition  Edition
}

// Edition tells apart the resources that have had a name. Life is higher for each that leasefs
// has made. Remade is 0 at first, and has a new value after each [Host.Remake].
type Edition struct{ Life, Remade uint64 }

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
	// Slots is how many the host has, of ResourceStatus.Slots.
	Slots int
}

// Waiter is a leasefs host on which some caller waits for a resource.
type Waiter struct {
	HostID     int
	Generation uint64
	Liveness   Liveness
	HostName   string
}

// Inspect reads a resource or a directory. Bad records give a State, not an error.
func (ls *Lockspace) Inspect(r Resource) (ResourceStatus, error) {
	found, err := ls.format.Inspect(r.r)
	if err != nil {
		return ResourceStatus{}, err
	}
	s := ResourceStatus{Leader: fields(found.Leader), State: Free, Problem: found.Problem, Slots: found.Slots, Modified: found.Modified, Edition: Edition(found.Edition)}
	for _, h := range found.Holds {
		s.Holders = append(s.Holders, Holder{int(h.Host), h.Generation, Liveness(h.Liveness), h.HostName, h.PID, h.Command, h.Note, h.Slots})
		s.HeldFor, s.State = max(s.HeldFor, h.HeldFor), s.State.with(h.Shared, h.Liveness.Gone())
	}
	for _, p := range found.Pins {
		if s.Pins = append(s.Pins, Pin(p)); s.State == Free || s.State == Expired {
			s.State = Pinned
		}
	}
	for _, w := range found.Waiters {
		s.Waiters = append(s.Waiters, Waiter{int(w.Host), w.Generation, Liveness(w.Liveness), w.HostName})
	}
	if errors.Is(s.Problem, ErrUnsupported) {
		s.State = Unsupported
	} else if s.Problem != nil {
		s.State = Damaged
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

func fields(from []format.Field) (to []Field) {
	for _, f := range from {
		to = append(to, Field(f))
	}
	return to
}
