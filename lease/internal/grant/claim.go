package grant

import (
	"context"
	"slices"
	"unique"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/queue"
	"github.com/leasefs/leasefs/lease/internal/quorum"
)

// MaxDisks is the most disks that one resource can be on.
const MaxDisks = 4

// Resource is a name at one place on the storage. Resources are comparable, and
// small: a mount keeps several for each name.
type Resource struct {
	Name string
	// Life and Dir are for a format whose disks all have every resource. Its one
	// Disk has no Device, and the number of the area for an Offset.
	Life uint64
	Dir  bool

	first  quorum.Disk
	others unique.Handle[[MaxDisks - 1]quorum.Disk] // the unused ones are zero, and with none so is this
	lane   int64                                    // see Options.Lane
}

// NewResource returns the resource that has a copy on each of the disks.
func NewResource(name string, disks ...quorum.Disk) Resource {
	var all [MaxDisks]quorum.Disk
	copy(all[:], disks)
	r := Resource{Name: name, first: all[0]}
	if len(disks) > 1 {
		r.others = unique.Make([MaxDisks - 1]quorum.Disk(all[1:]))
	}
	return r
}

// Place is where the first copy is, which stands for them all.
func (r Resource) Place() quorum.Disk { return r.first }

// key says in which of this host's queues its callers are.
func (r Resource) key() queueKey { return queueKey{r.first, r.lane} }

// Replicated reports whether it has more than one copy.
func (r Resource) Replicated() bool { return r.others != Resource{}.others }

// Copies returns the disks that are used.
func (r Resource) Copies() []quorum.Disk {
	disks := []quorum.Disk{r.first}
	if r.Replicated() {
		others := r.others.Value()
		disks = append(disks, others[:]...)
	}
	return slices.DeleteFunc(disks, func(d quorum.Disk) bool { return d.Device == nil })
}

// Claim is what a format supplies for one caller's tries at one resource, and then
// for its hold. Win or lose, it is released. One call runs at a time on a resource.
type Claim interface {
	// Exists returns errs.ErrNotFound once the resource has been deleted.
	Exists() error
	// Acquire takes the lease or returns a *queue.Conflict, though not for long once the resource
	// has been deleted. A sharer that calls it stays one.
	Acquire(context.Context, queue.Want) error
	// MayJoin is Acquire for a host that shares the lease through another Claim. It writes nothing.
	MayJoin(context.Context, queue.Want) error
	// Stands reports cheaply that the last conflict is still in the way, and brings it up to date.
	Stands(*queue.Conflict) bool
	// Token is that of an exclusive grant, or of a proposal that Retract has yet to give up.
	Token() uint64
	Retract() error
	// Outstanding reports whether Release has anything to do. After an error it is called again.
	Outstanding() bool
	Release() error
	// Remake stores the host's part of the [Edition], and changes nothing else. It may come at any stage.
	Remake(nonce uint64) error

	CanShare() error
	// Share makes an exclusive hold shared. After an error, Retract is called until it succeeds.
	Share() error
	Describe(Process) error
	SetValue([]byte) error
	Requested() (Request, error)
	// Verify ends the term if the hold has been lost, and looks harder in case of doubt.
	Verify(doubt bool) error
	// Replaced reports that the resource has gone, and another has its name.
	Replaced() bool
}

// Recorder is a Claim that keeps a history.
type Recorder interface {
	// Conclude comes before Release, and does no I/O.
	Conclude(Outcome)
	// Succeed says at once that the work is done, if anything depends on that.
	Succeed() error
}

// Outcome is how the work under a lease has ended. The zero value says only that it has.
type Outcome struct {
	Exited  bool
	Status  uint8
	Revoked bool
}

// Process is what other hosts see of a holder.
type Process struct {
	PID           int
	Command, Note string
}

// Request asks the holders of tokens below Before to stop.
type Request struct {
	Before uint64
	Force  bool
}

// Member is what a format supplies for this host's place in a lockspace.
type Member interface {
	Owner() delta.Owner
	// Survey reads the other hosts' records.
	Survey() error
	// Signs changes at each sign that a lease may have been lost unnoticed.
	Signs() uint64
	// Called rings when another host wants us to look for requests.
	Called() *env.Bell
}
