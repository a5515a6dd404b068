package sanlock

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/grant"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

func (h *Host) Request(r grant.Resource, force bool) (hostID int, err error) {
	if err := h.ls.usable(r); err != nil {
		return 0, err
	}
	if err := h.ls.checkExists(r); err != nil {
		return 0, err
	}
	mode := uint32(ondisk.RequestGraceful)
	if force {
		mode = ondisk.RequestForce
	}
	var owner ondisk.Owner
	err = h.ls.onArea(r, func() (err error) {
		owner, err = h.area(r).Request(mode)
		return err
	})
	if err != nil {
		return 0, fmt.Errorf("requesting %q: %w", r.Name, err)
	} else if owner.Host == 0 {
		return 0, nil
	}
	liveness, holder, err := h.ls.space.Judge(owner, h.Timeouts.IO)
	if err != nil || liveness.Gone() {
		return 0, err
	}
	h.Call(holder)
	return int(owner.Host), h.grants.Check()
}
