package delta

import (
	"slices"
	"time"

	"github.com/leasefs/leasefs/lease/internal/env"
)

const (
	// RenewalPeriod is the same for any T of a second or more. A rival's late claim has us judged by
	// its timeouts, which may be the least; and a restore shows only if it undoes a renewal.
	RenewalPeriod = time.Second
	// expiryTick bounds the sleep before 8T: timers stand still while the machine
	// is suspended, and the lease does not.
	expiryTick = 200 * time.Millisecond

	keptRenewals = 10
)

// Renewal is one try at renewing.
type Renewal struct {
	Took   time.Duration
	Failed bool
}

// Start keeps calling renew, which is to call Renewed, and every 2T also to read the
// other hosts' records. urgent has it called at once. Expiry runs apart, so that a
// hung renewal cannot put off the news that it has failed.
func (t *Term) Start(renew func(survey bool) error, urgent *env.Bell) {
	t.tasks = []<-chan struct{}{t.env.Go(func() { t.keepRenewing(renew, urgent) }), t.env.Go(t.awaitExpiry)}
}

func (t *Term) awaitExpiry() {
	for t.Check() == nil {
		t.env.Wait(max(0, min(expiryTick, t.Timeouts.Fail()-t.Health().Age)), t.ctx.Done())
	}
}

func (t *Term) keepRenewing(renew func(survey bool) error, urgent *env.Bell) {
	e, retry := t.env, min(t.Timeouts.IO/4, 500*time.Millisecond)
	for surveyed := e.Now(); ; {
		e.Wait(max(t.Timeouts.Period()-t.Health().Age, retry), t.ctx.Done(), urgent.C())
		if t.ctx.Err() != nil {
			return
		}
		urgent.Take()
		began := e.Now()
		survey := began-surveyed > t.Timeouts.Renew()-RenewalPeriod/2
		err := renew(survey)
		if survey && err == nil {
			surveyed = began
		}
		t.mu.Lock()
		t.renewals = append(t.renewals[max(0, len(t.renewals)-keptRenewals+1):], Renewal{e.Now() - began, err != nil})
		t.trouble, t.count = err, t.count+1
		t.mu.Unlock()
	}
}

// Renewals returns the latest tries, oldest first, and the number of all.
func (t *Term) Renewals() ([]Renewal, uint64) {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.Clone(t.renewals), t.count
}
