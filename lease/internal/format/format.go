// Package format is the seam between the API and a way of storing leases. A format
// supplies three things: a way to join and renew, a catalogue of names, and a
// [grant.Claim] for each try at a resource. Timing, judging hosts, the quorum, the
// queue and granting are written once, beside this package.
//
// Package lease documents what the calls and options mean.
package format

import (
	"context"
	"time"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/grant"
)

// Lockspace is formatted storage. By itself it only reads.
type Lockspace interface {
	Info() Info
	Check() error

	CheckJoin(JoinOptions) error
	Join(context.Context, JoinOptions) (Host, error)
	Forget(ctx context.Context, hostID int, progress func(string)) error
	Peers() ([]Peer, error)
	Peer(id int) (Peer, error)
	KnownPeers() []Peer

	Resources() ([]grant.Resource, error)
	Lookup(name string) (grant.Resource, error)
	CheckRemove() error

	Inspect(grant.Resource) (Status, error)
	Value(grant.Resource) ([]byte, error)
}

// Tree is a Lockspace that has directories.
type Tree interface {
	List(dir string) ([]grant.Resource, error)
}

// TreeHost is a Host of one.
type TreeHost interface {
	Mkdir(ctx context.Context, name string) (grant.Resource, error)
	Rmdir(ctx context.Context, name string) error
}

// Historian is a Lockspace that remembers holds.
type Historian interface {
	History(grant.Resource) ([]PastHold, error)
}

// Coordinator is a Host whose resources have durable records. Only it takes
// grant.Options with Slots or OncePer.
type Coordinator interface {
	Pin(context.Context, grant.Resource, grant.Options) error
	Unpin(ctx context.Context, r grant.Resource, hostName string) (removed bool, err error)
	Touch(context.Context, grant.Resource, time.Time) error
}

// Replicated is a Lockspace that can be on several disks.
type Replicated interface {
	Disks() []Disk
}

// Host is one membership of a Lockspace.
type Host interface {
	Grants() *grant.Host
	Ready(context.Context) error
	// Recovering is an errs.ErrWentBack while no lease is granted after a restore.
	Recovering() error
	TakeWarnings() []error
	// Leave follows the Stop of its grants, and Rejoin their end after a failure.
	Leave() error
	Rejoin(ctx context.Context, progress func(string)) (Host, error)

	Create(ctx context.Context, name string) (r grant.Resource, made bool, err error)
	CreateHeld(ctx context.Context, name string, o grant.Options) (*grant.Lease, error)
	Delete(ctx context.Context, name string) error
	// DeleteAfter deletes a resource unless someone has asked for it since that token.
	DeleteAfter(ctx context.Context, r grant.Resource, token uint64) error
	Remake(context.Context, grant.Resource) error
	RemoveLockspace(context.Context) error

	Acquire(context.Context, grant.Resource, grant.Options) (*grant.Lease, error)
	Request(r grant.Resource, force bool) (hostID int, err error)
}

type Info struct {
	Name       string
	UUID       string
	Hosts      int
	IOTimeout  time.Duration
	SectorSize int
	Align      int64
	Path       string
	Offset     int64
	Problem    error

	Format       string
	Resources    int
	FenceTimeout time.Duration
	MaxName      int
	Directories  bool
}

// Disk is one of a lockspace's.
type Disk struct {
	Path    string
	Problem error
}

// Field is one line of a record, for people to read.
type Field struct {
	Label, Value string
}

// Peer is a host's record, and the verdict on it.
type Peer struct {
	delta.Owner
	delta.Verdict
	Name    string
	Record  []Field
	Problem error
}

// Status is a resource as just read.
type Status struct {
	Leader         []Field
	Holds, Waiters []Hold
	Problem        error // an errs.ErrDamaged or errs.ErrUnsupported
	Slots          int
	Pins           []Pin
	Modified       time.Time
	Edition        grant.Edition
}

type Pin struct {
	HostID   int
	HostName string
	Since    time.Time
	Note     string
}

type PastHold struct {
	HostName, Command string
	Token             uint64
	Began, Ended      time.Time
	Outcome           string
	ExitStatus        int
}

// Hold is a host's hold on a resource, or its wish for one.
type Hold struct {
	delta.Owner
	grant.Process
	Shared   bool
	Liveness delta.Liveness
	HostName string
	HeldFor  time.Duration
	Slots    int
}
