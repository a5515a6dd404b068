package lease

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"time"
)

// stormPin is what the referee knows of one machine's pin on a name.
type stormPin struct {
	name, owner string
	seated      bool
	tended      *membership // whose caller will unpin it
	// held is from a Pin's success until anyone begins to remove it.
	held bool
	// leftOver says that it may stay, and forced that others have begun to remove it.
	leftOver, forced bool
}

func (t *membership) pin(ctx context.Context, r Resource) {
	d := t.daemon
	i := slices.IndexFunc(d.pins, func(p *stormPin) bool { return p.name == r.Name() && p.owner == d.label })
	if i < 0 {
		i, d.nativeStorm.pins = len(d.pins), append(d.pins, &stormPin{name: r.Name(), owner: d.label, seated: d.rand.IntN(2) == 0})
	}
	p := d.pins[i]
	if p.forced || p.isTended() {
		return
	}
	o := AcquireOptions{NoWait: d.rand.IntN(2) == 0, Note: strings.Repeat("n", oneOf(d.rand, 0, MaxNote))}
	if p.seated {
		o.Slots = d.seats
	}
	d.say(d.label).Printf("pins %s (slots %d)", p.name, o.Slots)
	p.leftOver, p.tended = p.leftOver || p.tended != nil, t
	err := t.Pin(ctx, r, o)
	if d.expected("pin", err, ErrNotFound) && !p.forced {
		p.held = true
		d.count(pinned)
		d.checkPins(p.name)
		d.host.Sleep(d.world.UpTo(2 * d.holdTime))
	}
	if !p.forced && (err == nil || d.rand.IntN(2) == 0) {
		p.held = false
		_, err = t.Unpin(background, r, "")
		d.expected("unpin", err, ErrNotFound)
	}
	if p.leftOver = p.leftOver || p.forced || err != nil; p.tended == t {
		p.tended = nil
	}
}

func (p *stormPin) isTended() bool {
	return p.tended != nil && !p.tended.daemon.crashed && p.tended.Context().Err() == nil
}

// removeLeftOverPins is the admin who runs unpin --force.
func (t *membership) removeLeftOverPins() {
	for d := t.daemon; t.Context().Err() == nil; d.host.Wait(d.timeouts.Dead()/4, t.Context().Done()) {
		for _, p := range d.pins {
			if p.isTended() || !p.leftOver && p.tended == nil {
				continue
			}
			p.held, p.forced = false, true
			r, err := d.ls.Lookup(p.name)
			if err == nil {
				_, err = t.Unpin(background, r, p.owner)
			}
			d.expected("unpin by force", err, ErrNotFound, ErrNotJoined)
		}
	}
}

// checkPins counts them with the jobs.
func (s *nativeStorm) checkPins(name string) {
	pins, holders, allSeated := 0, 0, true
	for _, p := range s.pins {
		if p.name == name && p.held {
			pins, allSeated = pins+1, allSeated && p.seated
		}
	}
	for _, j := range s.jobs {
		if j.name == name && j.active() {
			holders, allSeated = holders+1, allSeated && j.seated
		}
	}
	if all := pins + holders; pins > 0 && all > 1 && (!allSeated || all > s.seats) {
		s.violate("exclusion", fmt.Sprintf("%s has %d pins beside %d holders", name, pins, holders))
	}
}

// stormRun is what is known of a resource's one period.
type stormRun struct{ begun, succeeded bool }

// runOnce also sees that the history has the run.
func (t *membership) runOnce(ctx context.Context, r Resource) {
	d := t.daemon
	if d.skew.Abs() > time.Hour {
		return
	}
	o := AcquireOptions{OncePer: MaxPeriod, NoWait: d.rand.IntN(2) == 0, RetryFailed: d.rand.IntN(2) == 0}
	l, err := t.Acquire(ctx, r, o)
	if !d.expected("run once", err, ErrNotFound, ErrNotDue) {
		return
	}
	j, token := &job{membership: t, lease: l, name: r.Name()}, l.Token()
	d.granted(j)
	if last := d.runs[r]; last.succeeded || last.begun && !o.RetryFailed {
		d.violate("once", fmt.Sprintf("%s runs %s again, after %+v", d.label, r.Name(), last))
	}
	d.count(ranOnce)
	d.runs[r] = stormRun{begun: true}
	status := uint8(d.rand.IntN(3))
	if d.expected("end the run", l.SetExitStatus(status)) && status == 0 {
		d.runs[r] = stormRun{true, true}
	}
	if d.released(j); !d.expected("release", l.Release()) {
		return
	}
	history, err := d.ls.History(r)
	if d.expected("read the history", err, ErrNotFound) && !slices.ContainsFunc(history, func(h PastHold) bool {
		return h.Token == token && h.HostName == d.label && (h.ExitStatus == int(status) || errors.Is(context.Cause(l.Context()), ErrRequested))
	}) {
		d.violate("history", fmt.Sprintf("%s lacks token %d: %+v", r.Name(), token, history))
	}
}
