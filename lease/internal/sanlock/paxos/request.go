package paxos

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Request asks the exclusive holder to let go, and returns it, or the zero Owner
// if there is none. The holder must then be told to look. As in sanlock, the
// record is on the first disk only.
func (a *Area) Request(mode uint32) (ondisk.Owner, error) {
	s, err := a.Inspect()
	if err != nil || len(s.Holds) == 0 || s.Holds[0].Shared {
		return ondisk.Owner{}, err
	}
	old, err := a.Requested()
	if err != nil {
		return ondisk.Owner{}, err
	}
	request := ondisk.Request{Lver: s.Leader.Lver + 1, ForceMode: mode}
	if old.Lver == request.Lver && old.ForceMode == ondisk.RequestForce {
		request = old
	}
	sector := a.Geometry.NewSector()
	request.Encode(sector)
	first := a.replica(0)
	first.sound = make([]ondisk.Geometry, 1) // it is outside that disk's lane
	_, err = first.run(step{sector: sector, at: ondisk.RequestSector})
	return s.Holds[0].Owner, err
}

// Requested reads the request record. It is for holders of an lver below its own.
func (a *Area) Requested() (ondisk.Request, error) {
	sector := a.Geometry.NewSector()
	if err := a.replica(0).readAt(sector, ondisk.RequestSector); err != nil {
		return ondisk.Request{}, err
	}
	if !ondisk.IsRequest(sector) {
		return ondisk.Request{}, fmt.Errorf("%w: its request record has an unknown magic or version", errs.ErrDamaged)
	}
	return ondisk.DecodeRequest(sector), nil
}
