package metrics

import (
	"fmt"
	"strings"
	"sync/atomic"
	"time"
	"unicode/utf8"

	"github.com/leasefs/leasefs/lease"
)

// Failure is why a call got no lease.
type Failure int

const (
	Held Failure = iota
	Interrupted
	Denied
	Deleted
	NotJoined
	Damaged
	Unsupported
	Unprotected
	Limit
	IO
	Other
)

var failureNames = [...]string{
	Held: "held", Interrupted: "interrupted", Denied: "denied", Deleted: "deleted", NotJoined: "not_joined", Damaged: "damaged",
	Unsupported: "unsupported", Unprotected: "unprotected", Limit: "limit", IO: "io", Other: "other",
}

// Tally is what a lockspace counts.
type Tally struct {
	Failures       [len(failureNames)]atomic.Uint64
	Renewal        Histogram
	FailedRenewals atomic.Uint64
	Losses         atomic.Uint64

	acquire, wait     Histogram
	exclusive, shared atomic.Uint64
}

// Granted counts a grant.
func (t *Tally) Granted(shared, waited bool, took time.Duration) {
	if waited {
		t.wait.Observe(took)
	} else {
		t.acquire.Observe(took)
	}
	if shared {
		t.shared.Add(1)
	} else {
		t.exclusive.Add(1)
	}
}

// Snapshot is how a lockspace is.
type Snapshot struct {
	Name, State          string
	HasJoined            bool
	IOTimeout, FencingIn time.Duration
	Grants, Waiters      int
	Hosts                []lease.HostStatus
	*Tally
}

// Text returns the page for some lockspaces.
func Text(lockspaces []Snapshot) (text []byte) {
	p := page{families: map[string][]byte{}}
	for _, s := range lockspaces {
		p.addLockspace(s)
	}
	for _, name := range p.order {
		text = append(text, p.families[name]...)
	}
	return text
}

func (p *page) addLockspace(s Snapshot) {
	labels := labelList("").with("lockspace", labelValue(s.Name))
	for _, state := range []string{"joining", "joined", "failing", "failed", "browsing"} {
		value := 0.0
		if state == s.State {
			value = 1
		}
		p.gauge("leasefs_lockspace_state", "1 for the state that this mount is in.", labels.with("state", state), value)
	}
	p.gauge("leasefs_io_timeout_seconds", "This host's T.", labels, s.IOTimeout.Seconds())
	if s.HasJoined {
		p.gauge("leasefs_fencing_in_seconds", "Time until holders are stopped, unless a renewal succeeds.", labels, s.FencingIn.Seconds())
	}
	p.gauge("leasefs_holds", "Holds on this mount.", labels, float64(s.Grants))
	p.gauge("leasefs_waiters", "Calls on this mount that wait for a holder.", labels, float64(s.Waiters))
	hosts := map[lease.Liveness]int{}
	for _, h := range s.Hosts {
		hosts[h.Liveness]++
	}
	for _, state := range []lease.Liveness{lease.HostLive, lease.HostUnknown, lease.HostFailing, lease.HostDead, lease.HostFree} {
		p.gauge("leasefs_hosts", "Host IDs that were ever used, as this mount sees them.", labels.with("state", string(state)), float64(hosts[state]))
	}
	const grants = "Leases granted on this mount."
	p.counter("leasefs_grants_total", grants, labels.with("mode", "exclusive"), s.exclusive.Load())
	p.counter("leasefs_grants_total", grants, labels.with("mode", "shared"), s.shared.Load())
	for i, cause := range failureNames {
		p.counter("leasefs_acquire_failures_total", "Calls that got no lease.", labels.with("cause", cause), s.Failures[i].Load())
	}
	p.counter("leasefs_renewal_failures_total", "Tries at renewing that failed.", labels, s.FailedRenewals.Load())
	p.counter("leasefs_lockspace_failures_total", "Times that this mount lost its place and its leases.", labels, s.Losses.Load())
	p.histogram("leasefs_acquire_seconds", "Time to a grant that waited for no holder.", labels, &s.acquire)
	p.histogram("leasefs_wait_seconds", "Time to a grant that waited for a holder.", labels, &s.wait)
	p.histogram("leasefs_renewal_seconds", "Time of each try at renewing.", labels, &s.Renewal)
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
