package fs

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync/atomic"
	"syscall"
	"time"
	"unicode/utf8"

	"github.com/leasefs/leasefs/blockio"
	"github.com/leasefs/leasefs/fs/internal/caller"
	"github.com/leasefs/leasefs/fs/internal/metrics"
	"github.com/leasefs/leasefs/lease"
)

// causes are why a call got no lease: the first that matches, or else "other".
var causes = [...]struct {
	name   string
	errors []error
}{
	{"held", []error{errWouldWait}},
	{"interrupted", []error{caller.ErrInterrupted, errUnmounting, context.Canceled}},
	{"denied", []error{errDenied, errBrowsing}},
	{"deleted", []error{lease.ErrNotFound, errRetired}},
	{"not_joined", []error{lease.ErrNotJoined, errFailed, errGuardActed}},
	{"damaged", []error{lease.ErrDamaged}},
	{"unsupported", []error{lease.ErrUnsupported}},
	{"unprotected", []error{errNoGuard, errNoWatchdog}},
	{"limit", []error{lease.ErrFull, errTooManyWaiters}},
	{"io", []error{blockio.ErrTimeout, blockio.ErrPending, syscall.EIO}},
	{"other", nil},
}

func causeOf(err error) int {
	if isHeld(err) {
		err = errWouldWait
	}
	for i, cause := range causes {
		for _, target := range cause.errors {
			if errors.Is(err, target) {
				return i
			}
		}
	}
	return len(causes) - 1
}

// tally is what a space counts.
type tally struct {
	acquire, wait, renewal metrics.Histogram

	exclusive, shared atomic.Uint64 // grants
	failures          [len(causes)]atomic.Uint64
	failedRenewals    atomic.Uint64
	losses            atomic.Uint64
}

// count records the outcome of a call for a lease.
func (t *tally) count(m mode, took time.Duration, waited bool, err error) {
	switch {
	case errors.Is(err, os.ErrExist):
		return // another creator came first, and the call goes on with its resource
	case err != nil:
		t.failures[causeOf(err)].Add(1)
		return
	case waited:
		t.wait.Observe(took)
	default:
		t.acquire.Observe(took)
	}
	if m == sharedMode {
		t.shared.Add(1)
	} else {
		t.exclusive.Add(1)
	}
}

// Metrics returns the mount's metrics in Prometheus's text format. It does no
// I/O, so it answers whatever the storage does.
func (s *Server) Metrics() []byte {
	var p metrics.Page
	for _, space := range s.fs.listSpaces() {
		labels := metrics.Labels("").With("lockspace", labelValue(space.name))
		space.addState(&p, labels)
		space.tally.addTo(&p, labels)
	}
	return p.Bytes()
}

// labelValue also spells out bytes that are not UTF-8, and keeps names distinct.
func labelValue(name string) string {
	var out strings.Builder
	for name = lease.Printable(name); name != ""; {
		r, size := utf8.DecodeRuneInString(name)
		if r == utf8.RuneError && size == 1 {
			fmt.Fprintf(&out, `\x%02x`, name[0])
		} else {
			out.WriteRune(r)
		}
		name = name[size:]
	}
	return out.String()
}

func (s *space) addState(p *metrics.Page, labels metrics.Labels) {
	now := s.standing()
	for _, state := range []spaceState{joining, joined, failing, failed, browsing} {
		value := 0.0
		if state == now.state {
			value = 1
		}
		p.Gauge("leasefs_lockspace_state", "1 for the state that this mount is in.", labels.With("state", string(state)), value)
	}
	p.Gauge("leasefs_io_timeout_seconds", "This host's T.", labels, s.ls.Info().IOTimeout.Seconds())
	held := 0
	if now.session != nil {
		left := max(0, now.session.timeLeft(now.health))
		if held = now.session.countHolds((*hold).onBoard); now.state != joined && now.state != failing {
			left = 0
		}
		p.Gauge("leasefs_fencing_in_seconds", "Time until holders are stopped, unless a renewal succeeds.", labels, left.Seconds())
	}
	p.Gauge("leasefs_holds", "Holds on this mount.", labels, float64(held))
	p.Gauge("leasefs_waiters", "Calls on this mount that wait for a holder.", labels, float64(s.waiters.count()))
	hosts := map[lease.Liveness]int{}
	for _, h := range s.ls.KnownHosts() {
		hosts[h.Liveness]++
	}
	for _, state := range []lease.Liveness{lease.HostLive, lease.HostUnknown, lease.HostFailing, lease.HostDead, lease.HostFree} {
		p.Gauge("leasefs_hosts", "Host IDs that were ever used, as this mount sees them.", labels.With("state", string(state)), float64(hosts[state]))
	}
}

func (t *tally) addTo(p *metrics.Page, labels metrics.Labels) {
	const grants = "Leases granted on this mount."
	p.Counter("leasefs_grants_total", grants, labels.With("mode", "exclusive"), t.exclusive.Load())
	p.Counter("leasefs_grants_total", grants, labels.With("mode", "shared"), t.shared.Load())
	for i, cause := range causes {
		p.Counter("leasefs_acquire_failures_total", "Calls that got no lease.", labels.With("cause", cause.name), t.failures[i].Load())
	}
	p.Counter("leasefs_renewal_failures_total", "Tries at renewing that failed.", labels, t.failedRenewals.Load())
	p.Counter("leasefs_lockspace_failures_total", "Times that this mount lost its place and its leases.", labels, t.losses.Load())
	p.Histogram("leasefs_acquire_seconds", "Time to a grant that waited for no holder.", labels, &t.acquire)
	p.Histogram("leasefs_wait_seconds", "Time to a grant that waited for a holder.", labels, &t.wait)
	p.Histogram("leasefs_renewal_seconds", "Time of each try at renewing.", labels, &t.renewal)
}
