package session

import (
	"github.com/leasefs/leasefs/fs/internal/metrics"
	"github.com/leasefs/leasefs/lease"
)

// Shown is a state as users see it, in .status and the metrics.
type Shown string

const (
	Browsing Shown = "browsing"
	Joining  Shown = "joining"
	Joined   Shown = "joined"
	Failing  Shown = "failing" // it is joined, and overdue
	Failed   Shown = "failed"
)

func (s state) shown() Shown {
	switch s {
	case browsing:
		return Browsing
	case joining, rejoining:
		return Joining
	case unjoinable, fencing, failed:
		return Failed
	}
	return Joined // for as long as its host is
}

// Standing is how a Space is, as of one moment.
type Standing struct {
	State      Shown
	Problem    error
	Health     lease.HostHealth // of the latest host
	Renewals   []lease.Renewal
	HostName   string
	Protection string

	session *session // nil before the first join
}

// Renewing reports whether Health.FailsIn is the time until holders are stopped.
func (now Standing) Renewing() bool { return now.State == Joined || now.State == Failing }

// Standing does no I/O, so it answers whatever the storage does.
func (s *Space) Standing() Standing {
	s.mu.Lock()
	now := Standing{State: s.state.shown(), Problem: s.problem, Protection: "none", session: s.session}
	s.mu.Unlock()
	if s.Join != nil {
		now.HostName, now.Protection, now.Health.FenceTimeout = s.Join.HostName, s.mount.Fence.Protection(), s.Join.FenceTimeout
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
	return now
}

// Snapshot is the standing for the metrics.
func (s *Space) Snapshot() metrics.Snapshot {
	now := s.Standing()
	m := metrics.Snapshot{
		Name: s.Name, State: string(now.State), IOTimeout: s.Lockspace.Info().IOTimeout,
		Waiters: s.waiters.count(), Hosts: s.Lockspace.KnownHosts(), Tally: &s.tally,
	}
	if now.session != nil {
		m.HasJoined, m.Grants = true, now.session.count((*grant).inTable)
	}
	if now.Renewing() {
		m.FencingIn = max(0, now.Health.FailsIn)
	}
	return m
}
