// Package delta is the timing of delta leases, in any format: when this host must
// renew and must stop, and when another host is dead. Every deadline comes from here.
//
// A host renews by writing its record anew. Records are compared only for change, never
// with the reader's clock. Hosts need not agree on the time, but their clocks must run
// at nearly the same rate.
package delta

import "time"

// DefaultFence is sanlock's watchdog timeout, and the longest W of a leasefs host.
const DefaultFence = 60 * time.Second

// Timeouts are one host's T and W. Its timetable counts from its last renewal:
//
//	0             6T     8T      8T+W/2    8T+W
//	|-------------|------|-------|---------|
//	              warn   fail    kill      dead: others take its leases
type Timeouts struct {
	IO    time.Duration // T
	Fence time.Duration // W
}

// ForTTL divides 8T + W as the defaults do, in whole seconds where it can.
func ForTTL(ttl time.Duration) Timeouts {
	io := (ttl / 14).Truncate(10 * time.Millisecond)
	if ttl >= 10*time.Second {
		io = max((ttl / 14).Round(time.Second), (ttl-DefaultFence+8*time.Second-1).Truncate(8*time.Second)/8)
	}
	return Timeouts{io, ttl - 8*io}
}

// Renew is the longest between two renewals of any host, and two reads of every slot.
func (t Timeouts) Renew() time.Duration { return 2 * t.IO }
func (t Timeouts) Warn() time.Duration  { return 6 * t.IO }
func (t Timeouts) Fail() time.Duration  { return 8 * t.IO }
func (t Timeouts) Kill() time.Duration  { return t.Fail() + t.Grace() }
func (t Timeouts) Dead() time.Duration  { return t.Fail() + t.Fence }

// Period is how often a leasefs host renews.
func (t Timeouts) Period() time.Duration { return min(RenewalPeriod, t.Renew()) }

// Join is how long a claim on a host ID waits for a rival's to land.
func (t Timeouts) Join() time.Duration { return 2 * t.IO }

// Heard is within how long a host that lives is seen to renew.
func (t Timeouts) Heard() time.Duration { return t.Renew() + t.IO }

// Grace is from the holders' SIGTERM to their SIGKILL.
func (t Timeouts) Grace() time.Duration { return t.Fence / 2 }

// AtLeast returns the longer of each.
func (t Timeouts) AtLeast(u Timeouts) Timeouts {
	return Timeouts{max(t.IO, u.IO), max(t.Fence, u.Fence)}
}

// Cautious is what to allow a host whose own record is lost, t being the usual.
func (t Timeouts) Cautious() Timeouts { return t.AtLeast(Timeouts{Fence: DefaultFence}) }

// Liveness is what one host can tell about another.
type Liveness string

const (
	Free    Liveness = "free"    // it has left
	Live    Liveness = "live"    // it was seen to renew within 8T
	Unknown Liveness = "unknown" // not watched for long enough, or unreadable
	Failing Liveness = "failing" // silent for 8T; it is stopping its holders
	Dead    Liveness = "dead"    // silent for 8T + W
)

// Gone reports whether the host's leases are there for the taking.
func (l Liveness) Gone() bool { return l == Free || l == Dead }

// after judges a host that has been silent this long; before 8T it is as given.
func (t Timeouts) after(silent time.Duration, early Liveness) Liveness {
	switch {
	case silent > t.Dead():
		return Dead
	case silent > t.Fail():
		return Failing
	}
	return early
}
