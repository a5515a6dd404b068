package lease

import (
	"context"
	"time"

	"github.com/leasefs/leasefs/lease/internal/format"
	"github.com/leasefs/leasefs/lease/internal/grant"
)

// Host is one generation of membership in a lockspace.
type Host struct {
	format format.Host
	grants *grant.Host
}

func newHost(h format.Host, err error) (*Host, error) {
	if err != nil {
		return nil, err
	}
	return &Host{h, h.Grants()}, nil
}

// Context ends when the host fails or leaves. Its cause is an [ErrNotJoined].
func (h *Host) Context() context.Context { return h.grants.Context() }

// HostHealth is a host's own view of its membership.
type HostHealth struct {
	ID           int
	Generation   uint64
	FenceTimeout time.Duration
	// SinceRenewal is the age of the last good renewal. At 8T the host fails.
	SinceRenewal time.Duration
	// FailsIn is the time left until then, or negative.
	FailsIn time.Duration
	// Failing says that 6T have passed, and Trouble why the last renewal failed.
	Failing bool
	Trouble error
	// Recovering is an ErrWentBack while no lease is granted after a restore.
	Recovering error
	// Err is why the membership has ended, or nil.
	Err error
	// Grace is how long work under its leases may go on, once Err is set.
	Grace time.Duration
}

// Health reports without I/O. It reads the clock, so unlike the context it is
// up to date right after the process has been frozen.
func (h *Host) Health() HostHealth {
	err := h.grants.Check()
	health, owner, timeouts := h.grants.Term.Health(), h.grants.Owner(), h.grants.Term.Timeouts
	return HostHealth{
		ID: int(owner.Host), Generation: owner.Generation, FenceTimeout: timeouts.Fence,
		SinceRenewal: health.Age, FailsIn: timeouts.Fail() - health.Age, Failing: health.Age >= timeouts.Warn(), Trouble: health.Trouble,
		Recovering: h.format.Recovering(), Err: err, Grace: health.Grace,
	}
}

// Renewal is one try at renewing a membership.
type Renewal struct {
	Took   time.Duration
	Failed bool
}

// Renewals returns the latest tries, oldest first, and how many there have been in all.
func (h *Host) Renewals() (recent []Renewal, count uint64) {
	tries, count := h.grants.Term.Renewals()
	for _, r := range tries {
		recent = append(recent, Renewal(r))
	}
	return recent, count
}

// TakeWarnings returns, once each, the faults of the storage that the host has
// made up for without failing a call.
func (h *Host) TakeWarnings() (warnings []error) { return h.format.TakeWarnings() }

// Leave ends every wait and frees the host ID. While a lease is held it does
// nothing, and returns a [*HeldError]. After any other error the host is out
// all the same, and its leases are free once 8T + W have passed.
func (h *Host) Leave() error {
	if err := h.grants.Stop(); err != nil {
		return err
	}
	return h.format.Leave()
}

// Abandon makes the host fail: it stops renewing and writes nothing more, so
// that its leases expire. Use it when work under a lease may not have stopped.
func (h *Host) Abandon(reason error) { h.grants.Term.Abandon(reason) }

// Fail is Abandon for leases that others may have already: [HostHealth.Grace] is
// 0 from now on. It returns at once.
func (h *Host) Fail(reason error) { h.grants.Term.Lose(reason) }

// Ready waits until leases can be taken. That takes up to two seconds in a
// lockspace that this host has just made, and Acquire waits for it too.
func (h *Host) Ready(ctx context.Context) error { return h.format.Ready(ctx) }
