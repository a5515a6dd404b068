package area

import (
	"fmt"
	"time"

	"github.com/leasefs/leasefs/lease/internal/errs"
	"github.com/leasefs/leasefs/lease/internal/native/layout"
)

// maxLeeway is how early a run may be, and still count for the next period. Cron fires on
// whole minutes, and so never near the edge that this makes.
const maxLeeway = 30 * time.Second

// NextRun returns the run that may follow the last one now, or errs.ErrNotDue.
func NextRun(last layout.Run, now time.Time, period time.Duration, retry bool) (layout.Run, error) {
	leeway, since, until := min(period/4, maxLeeway), now.Sub(last.Began.Time()), last.Until.Time()
	next := layout.Run{Began: layout.TimeOf(now), Until: layout.TimeOf(now.Add(leeway).Truncate(period).Add(period))}
	switch early := until.Sub(now); {
	case since < -max(period, time.Hour):
		return last, fmt.Errorf("%w: its last run is dated %s, which is far ahead of this clock; set the clocks right, and if that date is wrong remove the resource",
			errs.ErrInvalid, last.Began.Time().UTC().Format(time.RFC3339))
	case early <= leeway && since >= leeway: // or else we only see the same moment by another clock
		return next, nil
	case early <= 2*leeway && since >= period-leeway: // a timer that fires on the edge, now before and now after
		next.Until = layout.TimeOf(now.Add(2 * leeway).Truncate(period).Add(period))
		return next, nil
	case retry && !last.Succeeded:
		next.Until = last.Until
		return next, nil
	}
	return last, fmt.Errorf("%w, at %s", errs.ErrNotDue, last.Began.Time().UTC().Format(time.RFC3339))
}

// BeginRun commits that a job begins, for an exclusive claim. After an error that is no hold.
func (c *Claim) BeginRun(period time.Duration, retry bool) error {
	return c.with(func() error {
		run, err := NextRun(StandingOf(c.top.Record, c.Life).Run, c.set.Env.Wall(), period, retry)
		if err == nil {
			err = c.edit(func(s *layout.Standing, _ *layout.Contents) error {
				s.Run = run
				return nil
			})
		}
		c.running, c.held = err == nil, err == nil
		return err
	})
}

// Succeed commits that of a run. Any other end needs no word.
func (c *Claim) Succeed() error {
	if !c.running || c.token == 0 {
		return nil
	}
	return c.Edit(func(s *layout.Standing, _ *layout.Contents) error {
		s.Run.Succeeded = true
		return nil
	})
}
