package grant

import (
	"github.com/leasefs/leasefs/lease/internal/env"
	"github.com/leasefs/leasefs/lease/internal/errs"
)

// answerCalls passes requests on to the holders, for as long as the host is joined.
func (h *Host) answerCalls() {
	for called := h.member.Called(); h.ctx.Err() == nil; h.env.Wait(env.Forever, called.C(), h.ctx.Done()) {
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
	for _, grant := range h.queues.grants() {
		if grant.stage == exclusive {
			leases = append(leases, grant.leases[0])
		}
	}
	return leases
}

// examine ignores a read that fails: the caller goes on calling for 6T.
func (l *Lease) examine() {
	var request Request
	err := l.whileHeld(func() (err error) {
		request, err = l.claim.Requested()
		return err
	})
	q := l.host.queues
	q.mu.Lock()
	news := err == nil && !l.released && l.token != 0 && request.Before > l.token && request != l.asked
	if news {
		l.asked = request
	}
	q.mu.Unlock()
	if news && l.requested != nil {
		l.requested(request.Force)
	} else if news && request.Force {
		l.Revoke(errs.ErrRequested)
	}
}
