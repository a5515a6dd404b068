package session

import (
	"time"

	"github.com/leasefs/leasefs/lease"
)

// Standing is how a Space is, as of one moment.
type Standing struct {
	State      Shown
	Problem    error
	Health     lease.HostHealth // of the latest host
	FencingIn  time.Duration    // until holders are stopped; 0 unless it is Renewing
	Renewals   []lease.Renewal
	HostName   string
	Protection string

	session *session // nil before the first join
}

// Renewing reports whether it has a host that has not failed.
func (now Standing) Renewing() bool { return now.State == Joined || now.State == Failing }

// Standing does no I/O, so it answers whatever the storage does.
func (s *Space) Standing() Standing {
	s.mu.Lock()
	now := Standing{State: s.state.shown(), Problem: s.problem, Protection: "none", session: s.session}
	s.mu.Unlock()
	if s.Join != nil {
		now.HostName, now.Protection, now.Health.FenceTimeout = s.Join.HostName, s.mount.Fence.Protection(), s.fenceTimeout()
	}
	if now.session != nil {
		now.Health = now.session.host.Health()
		now.Renewals, _ = now.session.host.Renewals()
	}
	switch {
	case now.State != Joined:
	case now.Health.Err != nil:
		now.State, now.Problem = Failed, now.Health.Err
	case now.Health.Failing:
		now.State, now.Problem = Failing, now.Health.Trouble
	case now.Health.Recovering != nil:
		now.Problem = now.Health.Recovering
	}
	if now.Renewing() {
		now.FencingIn = now.Health.FailsIn
	}
	return now
}

// Inspection is a resource as just read, with what only this mount knows of it.
type Inspection struct {
	lease.ResourceStatus
	// Processes are the Holders, with this host once for each of its sharers. The disk has room for one.
	Processes []lease.Holder
	// Token is that of this mount's exclusive grant, or 0.
	Token uint64
	// Ages are how long each host has had it, by host ID, where that is known.
	Ages map[int]time.Duration
}

// Inspect reads the file's resource.
func (f *File) Inspect() (in Inspection, err error) {
	s, r := f.space, f.Resource()
	if err := s.known.hanging(); err != nil {
		return in, err
	}
	s.locks.NoticeCloses(f.Name)
	s.releases.settle(f.Name)
	_, ours := s.grantsOn(r)
	if in.ResourceStatus, err = s.Lockspace.Inspect(r); err != nil {
		return in, s.OrStale(err)
	}
	// A descriptor whose lease was lost must not pick up its successor's token.
	if own := f.holding.Load(); len(ours) == 1 && (own == nil || own.grant == ours[0]) {
		in.Token = ours[0].token()
	}
	in.Ages = map[int]time.Duration{}
	if in.HeldFor > 0 {
		in.Ages[in.Holders[0].HostID] = in.HeldFor
	}
	var us lease.HostHealth
	if len(ours) > 0 {
		if us = ours[0].host.Health(); us.Err == nil {
			in.Ages[us.ID] = time.Since(ours[0].since)
		}
	}
	for _, h := range in.Holders {
		if len(ours) < 2 || h.HostID != us.ID || h.Generation != us.Generation {
			in.Processes = append(in.Processes, h)
			continue
		}
		for _, g := range ours {
			g.noteMu.Lock()
			h.PID, h.Command, h.Note = g.taker.PID, g.taker.Command, g.note
			g.noteMu.Unlock()
			in.Processes = append(in.Processes, h)
		}
	}
	return in, nil
}
