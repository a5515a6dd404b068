package session

import (
	"time"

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
	if now.Renewing() {
		now.FencingIn = now.Health.FailsIn
	}
	return now
}
