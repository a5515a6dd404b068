package lease

import (
	"errors"
	"slices"

	"github.com/leasefs/leasefs/lease/internal/quorum"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
)

// MaxDisks is the most disks that one resource can be on.
const MaxDisks = 4

// Resource is something to take a lease on. It stands for one place on the
// storage, so it does not follow its name through deletion and re-creation.
// Resources are comparable.
type Resource struct {
	name  string
	disks [MaxDisks]quorum.Disk // the unused ones are zero
}

func newResource(name string, disks ...quorum.Disk) Resource {
	r := Resource{name: name}
	copy(r.disks[:], disks)
	return r
}

// Name returns the resource's name.
func (r Resource) Name() string { return r.name }

// place is the area of the first copy, which stands for them all.
func (r Resource) place() quorum.Disk { return r.disks[0] }

func (r Resource) copies() []quorum.Disk {
	return slices.DeleteFunc(r.disks[:], func(d quorum.Disk) bool { return d.Device == nil })
}

// area returns the resource as ballots see it.
func (ls *Lockspace) area(r Resource) *paxos.Area {
	return &paxos.Area{
		Disks:     ls.ballotDisks(r),
		Lockspace: ls.info.Name,
		Name:      r.name,
		Timeout:   ls.info.IOTimeout,
		Geometry:  ls.storage.Geometry,
		Lanes:     &ls.lanes,
		Scratch:   &ls.scratch,
		NumHosts:  int(ls.numHosts.Load()),
	}
}

// area refuses writes once the membership has ended.
func (h *Host) area(r Resource) *paxos.Area {
	a := h.ls.area(r)
	a.Gate = h.member.Gate
	return a
}

// onArea runs an operation on r's area, and looks r up if the area is not r's:
// what is left of a deleted resource looks like damage.
func onArea(exists func() error, op func() error) error {
	// The name can be made again in the same area, between the two.
	const tries = 3
	for try := 1; ; try++ {
		err := op()
		if !errors.Is(err, ErrDamaged) {
			return err
		}
		if gone := exists(); errors.Is(gone, ErrNotFound) {
			return gone
		}
		if flaw, ok := errors.AsType[*ondisk.Flaw](err); !ok || !flaw.Replaced || try == tries {
			return err
		}
	}
}

// onArea is the same for a resource that the catalog lists.
func (ls *Lockspace) onArea(r Resource, op func() error) error {
	return onArea(func() error { return ls.checkExists(r) }, op)
}
