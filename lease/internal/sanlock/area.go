package sanlock

import (
	"errors"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/paxos"
)

// area returns the resource as ballots see it.
func (ls *Lockspace) area(r grant.Resource) *paxos.Area {
	return &paxos.Area{
		Disks:     ls.ballotDisks(r),
		Lockspace: ls.info.Name,
		Name:      r.Name,
		Timeout:   ls.info.IOTimeout,
		Geometry:  ls.storage.Geometry,
		Lanes:     &ls.lanes,
		Scratch:   &ls.scratch,
		NumHosts:  int(ls.numHosts.Load()),
	}
}

// area refuses writes once the membership has ended.
func (h *Host) area(r grant.Resource) *paxos.Area {
	a := h.ls.area(r)
	a.Gate = h.Gate
	return a
}

// onArea runs an operation on r's area, and looks r up if the area is not r's:
// what is left of a deleted resource looks like damage.
func onArea(exists func() error, op func() error) error {
	// The name can be made again in the same area, between the two.
	const tries = 3
	for try := 1; ; try++ {
		err := op()
		if !errors.Is(err, errs.ErrDamaged) {
			return err
		}
		if gone := exists(); errors.Is(gone, errs.ErrNotFound) {
			return gone
		}
		if flaw, ok := errors.AsType[*ondisk.Flaw](err); !ok || !flaw.Replaced || try == tries {
			return err
		}
	}
}

// onArea is the same for a resource that the catalog lists.
func (ls *Lockspace) onArea(r grant.Resource, op func() error) error {
	return onArea(func() error { return ls.checkExists(r) }, op)
}
