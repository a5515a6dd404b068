package session

import (
	"context"
	"errors"
	"slices"
	"sync/atomic"
	"syscall"
	"time"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/fcntl"
	"github.com/leasefs/leasefs/fs/internal/fence"
	"github.com/leasefs/leasefs/fs/internal/metrics"
	"github.com/leasefs/leasefs/fs/internal/tree"
	"github.com/leasefs/leasefs/lease"
)

// failures are why a call got no lease.
var failures = [...]struct {
	cause string
	errs  []error
}{
	{"held", []error{fcntl.ErrWouldWait, lease.ErrNotDue}},
	{"interrupted", []error{caller.ErrInterrupted, errUnmounting, context.Canceled}},
	{"denied", []error{ErrDenied, ErrBrowsing}},
	{"deleted", []error{lease.ErrNotFound, ErrRetired, ErrNoParent, lease.ErrNotDirectory}},
	{"not_joined", []error{lease.ErrNotJoined, errFailed, errGuardActed}},
	{"damaged", []error{lease.ErrDamaged}},
	{"unsupported", []error{lease.ErrUnsupported}},
	{"unprotected", []error{fence.ErrNoGuard, fence.ErrNoWatchdog, fence.ErrEmptied}},
	{"limit", []error{lease.ErrFull, errTooManyWaiters}},
	{"io", []error{blockio.ErrTimeout, blockio.ErrPending, syscall.EIO}},
	{"other", nil},
}

// failureOf returns the index of the first that matches, or else of the last.
func failureOf(err error) int {
	for i, f := range failures {
		if f.cause == "held" && IsHeld(err) || slices.ContainsFunc(f.errs, func(target error) bool { return errors.Is(err, target) }) {
			return i
		}
	}
	return len(failures) - 1
}

// tally is what a Space counts.
type tally struct {
	grants                 [Shared + 1]atomic.Uint64
	failures               [len(failures)]atomic.Uint64
	failedRenewals, losses atomic.Uint64
	acquire, wait, renewal metrics.Histogram
}

// count records the outcome of a call for a lease.
func (s *Space) count(m Mode, began time.Time, waited bool, err error) {
	if errors.Is(err, ErrExists) {
		return // O_EXCL found the name taken, so there was no lease to ask for
	} else if err != nil {
		s.tally.failures[failureOf(err)].Add(1)
		return
	}
	s.tally.grants[m].Add(1)
	if waited {
		s.tally.wait.Observe(time.Since(began))
	} else {
		s.tally.acquire.Observe(time.Since(began))
	}
}

// Metrics does no I/O, so it answers whatever the storage does.
func (all *Spaces) Metrics() []byte {
	var p metrics.Page
	for _, s := range all.List() {
		s.addMetrics(&p)
	}
	return p.Text()
}

func oneIf(holds bool) float64 {
	if holds {
		return 1
	}
	return 0
}

func (s *Space) addMetrics(p *metrics.Page) {
	now, grants := s.Standing(), 0
	labels := metrics.Labels("").With("lockspace", tree.Label(s.Name))
	for _, state := range []Shown{Joining, Joined, Failing, Failed, Browsing} {
		p.Gauge("leasefs_lockspace_state", "1 for the state that this mount is in.", labels.With("state", string(state)), oneIf(state == now.State))
	}
	p.Gauge("leasefs_io_timeout_seconds", "This host's T.", labels, s.Lockspace.Info().IOTimeout.Seconds())
	for _, d := range s.disksOrStorage(now) {
		p.Gauge("leasefs_disk_ok", "1 if the disk worked at its last use.", labels.With("disk", tree.Label(d.Path)), oneIf(d.Problem == nil))
	}
	if now.session != nil {
		grants = now.session.count((*grant).inTable)
		p.Gauge("leasefs_fencing_in_seconds", "Time until holders are stopped, unless a renewal succeeds.", labels, max(0, now.FencingIn).Seconds())
	}
	p.Gauge("leasefs_holds", "Holds on this mount.", labels, float64(grants))
	p.Gauge("leasefs_waiters", "Calls on this mount that wait for a holder.", labels, float64(s.waiters.count()))
	hosts := map[lease.Liveness]int{}
	for _, h := range s.Lockspace.KnownHosts() {
		hosts[h.Liveness]++
	}
	for _, state := range []lease.Liveness{lease.HostLive, lease.HostUnknown, lease.HostFailing, lease.HostDead, lease.HostFree} {
		p.Gauge("leasefs_hosts", "Host IDs that were ever used, as this mount sees them.", labels.With("state", string(state)), float64(hosts[state]))
	}
	const granted = "Leases granted on this mount."
	p.Counter("leasefs_grants_total", granted, labels.With("mode", "exclusive"), s.tally.grants[Exclusive].Load())
	p.Counter("leasefs_grants_total", granted, labels.With("mode", "shared"), s.tally.grants[Shared].Load())
	for i, f := range failures {
		p.Counter("leasefs_acquire_failures_total", "Calls that got no lease.", labels.With("cause", f.cause), s.tally.failures[i].Load())
	}
	p.Counter("leasefs_renewal_failures_total", "Tries at renewing that failed.", labels, s.tally.failedRenewals.Load())
	p.Counter("leasefs_lockspace_failures_total", "Times that this mount lost its place and its leases.", labels, s.tally.losses.Load())
	p.Histogram("leasefs_acquire_seconds", "Time to a grant that waited for no holder.", labels, &s.tally.acquire)
	p.Histogram("leasefs_wait_seconds", "Time to a grant that waited for a holder.", labels, &s.tally.wait)
	p.Histogram("leasefs_renewal_seconds", "Time of each try at renewing.", labels, &s.tally.renewal)
}
