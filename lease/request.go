package lease

import (
	"fmt"

	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/sanlock/ondisk"
)

// Request asks the exclusive holder of r, on any host, to stop: in good order or,
// with force, at once. It returns that holder's host ID, or 0 if no live host
// holds r exclusively. It neither waits nor reserves the lease. The holder hears
// within 2T of its own, provided that this host stays joined.
func (h *Host) Request(r Resource, force bool) (hostID int, err error) {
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
		return 0, fmt.Errorf("requesting %q: %w", r.name, err)
	} else if owner.Host == 0 {
		return 0, nil
	}
	liveness, holder, err := h.ls.space.Judge(owner, h.timeouts.IO)
	if err != nil || liveness.Gone() {
		return 0, err
	}
	h.member.Call(holder)
	return int(owner.Host), h.check()
}

// answerCalls passes requests on to the holders, for as long as the host is joined.
func (h *Host) answerCalls() {
	for called := h.member.Called(); h.ctx.Err() == nil; h.ls.env.Wait(env.Forever, called.C(), h.ctx.Done()) {
		if called.Take() {
			for _, l := range h.exclusiveLeases() {
				l.examine()
			}
		}
	}
}

func (h *Host) exclusiveLeases() (leases []*Lease) {
	h.queues.mu.Lock()
	defer h.queues.mu.Unlock()
	for _, hold := range h.queues.holds() {
		if hold.stage == exclusive && hold.leases[0].requested != nil {
			leases = append(leases, hold.leases[0])
		}
	}
	return leases
}

// examine ignores a read that fails: the caller goes on calling for 6T.
func (l *Lease) examine() {
	var request ondisk.Request
	err := l.whileHeld(func() (err error) {
		request, err = l.area.Requested()
		return err
	})
	q := l.host.queues
	q.mu.Lock()
	known := request.ForceMode == ondisk.RequestForce || request.ForceMode == ondisk.RequestGraceful
	news := err == nil && known && !l.released && l.token != 0 && request.Lver > l.token && request != l.asked
	if news {
		l.asked = request
	}
	q.mu.Unlock()
	if news {
		l.requested(request.ForceMode == ondisk.RequestForce)
	}
}
