package session

import (
	"context"
	"log/slog"
	"time"

	"github.com/leasefs/leasefs/lease"
)

// observeTick is short enough that no renewal is pushed out of the host's list unseen.
// That has ten, and those that fail are T/4 apart.
func (s *Space) observeTick() time.Duration { return min(time.Second, 2*s.Lockspace.Info().IOTimeout) }

// observe counts renewals and logs what other hosts do, until the session ends.
// It is apart from watch, which nothing may hold up.
func (s *Space) observe(session *session) {
	tick := time.Tick(s.observeTick())
	var counted uint64
	var peers map[int]lease.HostStatus
	for ended, recovering := false, false; !ended; {
		peers, recovering = s.logPeers(session.host, peers), s.logStorage(session.host, recovering)
		select {
		case <-tick:
		case <-session.ctx.Done():
			ended = true
		}
		recent, count := session.host.Renewals()
		for _, r := range recent[len(recent)-int(min(count-counted, uint64(len(recent)))):] {
			if s.tally.renewal.Observe(r.Took); r.Failed {
				s.tally.failedRenewals.Add(1)
			}
		}
		counted = count
	}
}

// logStorage tells of storage that has gone back in time, and returns whether that still stops grants.
func (s *Space) logStorage(host *lease.Host, was bool) (recovering bool) {
	for _, err := range host.TakeWarnings() {
		s.Log.Error("the storage has lost writes; tokens go on from the highest seen here", "error", err)
	}
	err := host.Health().Recovering
	if err != nil && !was {
		s.Log.Error("the storage has lost writes", "error", err)
	} else if err == nil && was {
		s.Log.Info("leases are granted again")
	}
	return err != nil
}

// logPeers tells how the hosts differ from last, which is nil at first, and returns the next last.
func (s *Space) logPeers(host *lease.Host, last map[int]lease.HostStatus) map[int]lease.HostStatus {
	now, me := map[int]lease.HostStatus{}, host.Health().ID
	for _, h := range s.Lockspace.KnownHosts() {
		now[h.ID] = h
		if level, event := peerEvent(last[h.ID], h); event != "" && h.ID != me && (last != nil || h.Problem != nil) {
			attrs := []slog.Attr{slog.Int("host_id", h.ID), slog.String("host_name", h.Name), slog.Uint64("generation", h.Generation)}
			if h.Problem != nil {
				attrs = append(attrs, slog.Any("error", h.Problem))
			}
			s.Log.LogAttrs(context.Background(), level, event, attrs...)
		}
	}
	return now
}

func peerEvent(was, is lease.HostStatus) (slog.Level, string) {
	switch same := was.Generation == is.Generation; {
	case is.Problem != nil && was.Problem == nil:
		return slog.LevelError, "a host's slot is unusable, and its leases do not expire; run leasefs check"
	case is.Problem != nil, same && was.Liveness == is.Liveness:
	case is.Liveness == lease.HostFree:
		return slog.LevelInfo, "a host has gone"
	case !same:
		return slog.LevelInfo, "a host has come"
	case is.Liveness == lease.HostFailing:
		return slog.LevelWarn, "a host has stopped renewing"
	case is.Liveness == lease.HostDead:
		return slog.LevelWarn, "a host is dead, and its leases can be taken"
	case is.Liveness == lease.HostLive && was.Liveness != lease.HostUnknown:
		return slog.LevelInfo, "a host renews again"
	}
	return 0, ""
}
