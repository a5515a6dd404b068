package sanlock

import (
	"errors"
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/delta"
	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
	"github.com/leasefs/leasefs/lease/internal/sanlock/slots"
)

func (ls *Lockspace) Peers() ([]format.Peer, error) {
	hosts, err := ls.space.Hosts(ls.storage.Geometry.MaxHosts(), ls.info.IOTimeout)
	var used []format.Peer
	for _, h := range hosts {
		if everUsed(h) {
			used = append(used, peerOf(h, h.Slot.SlotFields()))
		}
	}
	return used, err
}

func (ls *Lockspace) Peer(id int) (format.Peer, error) {
	if id >= 1 && id <= ls.storage.Geometry.MaxHosts() {
		if h, err := ls.space.Host(uint64(id), ls.info.IOTimeout); err != nil || everUsed(h) {
			return peerOf(h, h.Slot.SlotFields()), err
		}
	}
	return format.Peer{}, fmt.Errorf("%w: host ID %d was never used", errs.ErrNotFound, id)
}

func everUsed(h slots.Host) bool {
	return h.Slot.Owner != ondisk.Owner{} || errors.Is(h.Problem, errs.ErrDamaged)
}

func peerOf(h slots.Host, record []format.Field) format.Peer {
	return format.Peer{Owner: delta.Owner{Host: h.ID, Generation: h.Slot.Owner.Generation}, Verdict: h.Verdict, Name: h.Slot.Name, Record: record, Problem: h.Problem}
}

func (ls *Lockspace) KnownPeers() (known []format.Peer) {
	for _, h := range ls.space.Known(delta.Timeouts{IO: ls.info.IOTimeout}.Fail()) {
		if everUsed(h) {
			known = append(known, peerOf(h, nil))
		}
	}
	return known
}
