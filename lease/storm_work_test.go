package lease

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"time"

	"github.com/leasefs/leasefs/lease/internal/sanlock"
)

type work int

const (
	waitExclusive work = iota
	tryExclusive
	waitShared
	tryShared
	deleteName
	createHeld
	inspect
	request
	remake
	leave
	abandon
	workKinds
)

func drawWork(r *rand.Rand) weights[work] {
	w := make(weights[work], workKinds)
	for kind, usual := range [workKinds]int{waitExclusive: 20, tryExclusive: 20, waitShared: 15, tryShared: 15, deleteName: 8, createHeld: 3, inspect: 2, request: 2, remake: 4, leave: 1, abandon: 1} {
		w[kind] = usual * oneOf(r, 0, 0, 1, 3)
	}
	w[tryExclusive] += 5
	return w
}

func (p plan) resourceNames() []string {
	if p.mirrors > 0 {
		return append([]string{mirrored}, p.names...)
	}
	return p.names
}

// work is one caller on a host.
func (l *life) work() {
	p, w := l.process, l.process.world
	for !p.calm && l.Context().Err() == nil {
		if p.storm.actionsLeft--; p.actionsLeft < 0 && !p.awaitMoreWork() {
			p.calmDown()
			return
		}
		ctx, cancel := context.WithCancel(background)
		if patience := oneOf(w.Rand, 0, 0, 0, 2*time.Millisecond, 10*time.Millisecond, time.Second); patience > 0 {
			w.After(w.UpTo(patience), cancel)
		}
		name := oneOf(w.Rand, p.names...)
		if p.mirrors > 0 && w.Rand.IntN(4) != 0 {
			name = mirrored
		}
		kind, _ := p.plan.work.at(w.Rand.IntN(p.plan.work.sum()))
		l.act(ctx, kind, name)
		cancel()
		p.host.Sleep(w.UpTo(oneOf(w.Rand, 50*time.Microsecond, 2*time.Millisecond, 2*p.holdTime)))
	}
}

// awaitMoreWork puts off the calm, so that a late write lands among hosts at work.
func (p *process) awaitMoreWork() bool {
	const lead, actions = 3 * time.Millisecond, 15
	at := p.lateAt
	if p.world.Now() >= at-lead || p.extraRounds == 3 {
		return false
	}
	if p.host.Sleep(at - lead - p.world.Now()); p.actionsLeft < 0 {
		p.storm.actionsLeft, p.storm.extraRounds = actions, p.extraRounds+1
	}
	return true
}

func (l *life) act(ctx context.Context, kind work, name string) {
	p := l.process
	switch {
	case kind == leave:
		p.log(p.label, "leaves")
		p.expected("leave", l.Leave())
	case kind == abandon && !p.faultless():
		p.log(p.label, "abandons the lockspace")
		l.Abandon(errors.New("it was told to"))
	case kind == deleteName && name != mirrored:
		l.delete(ctx, name)
	case kind == createHeld && name != mirrored:
		u := p.beginUse(l, name, AcquireOptions{})
		lease, err := l.CreateHeld(ctx, name, u.options)
		if p.expected("create "+name+" held", err, os.ErrExist, ErrFull) {
			l.keep(ctx, u, lease)
		}
		p.endUse(u, nil)
	default:
		if r, err := l.find(ctx, name); err == nil {
			l.actOn(ctx, kind, r)
		}
	}
}

func (l *life) actOn(ctx context.Context, kind work, r Resource) {
	p := l.process
	switch {
	case kind == inspect && r != p.mirror:
		_, err := l.process.ls.Inspect(r)
		p.expected("inspect "+r.Name(), err, ErrNotFound)
		if p.world.Rand.IntN(100) == 0 { // it reads a whole area
			_, err = l.process.ls.Hosts()
			p.expected("list the hosts", err)
		}
	case kind == remake && r != p.mirror:
		p.expected("remake "+r.Name(), remakeAndLook(ctx, l.Host, p.ls, r), ErrNotFound)
	case kind == remake:
		p.expected("remake "+r.Name(), l.Remake(ctx, r))
	case kind == request && r != p.mirror:
		u := p.beginRequest(r.Name())
		_, err := l.Request(r, p.world.Rand.IntN(2) == 0)
		p.expected("request "+r.Name(), err, ErrNotFound)
		p.endUse(u, nil)
	default:
		l.use(ctx, r, AcquireOptions{NoWait: kind != waitExclusive && kind != waitShared, Shared: (kind == waitShared || kind == tryShared) && r != p.mirror})
	}
}

func (l *life) delete(ctx context.Context, name string) {
	p := l.process
	u := p.beginUse(l, name, AcquireOptions{})
	u.deleting = true
	p.log(p.label, fmt.Sprintf("deletes %s", name))
	err := l.Delete(ctx, name)
	p.expected("delete "+name, err, ErrNotFound)
	_, held := errors.AsType[*HeldError](err)
	u.gaveUp = err != nil && !held && !errors.Is(err, ErrNotFound)
	p.endUse(u, nil)
}

// find often returns what the name once stood for, as an open descriptor would.
func (l *life) find(ctx context.Context, name string) (Resource, error) {
	p := l.process
	if name == mirrored {
		return p.mirror, nil
	}
	if r, ok := l.known[name]; ok && p.world.Rand.IntN(4) != 0 {
		return r, nil
	}
	r, _, err := l.Create(ctx, name)
	if p.expected("create "+name, err, ErrFull) {
		l.known[name] = r
	}
	return r, err
}

// use takes a lease, works under it and releases it, and reports whether it got it.
func (l *life) use(ctx context.Context, r Resource, o AcquireOptions) bool {
	p := l.process
	u := p.beginUse(l, r.Name(), o)
	if p.trace != nil {
		p.log(p.label, fmt.Sprintf("asks for %s (shared %v, try %v)", r.Name(), o.Shared, o.NoWait))
	}
	var lease *Lease
	var err error
	if r == p.mirror {
		lease, err = l.lease(l.format.(*sanlock.Host).TakeUnlisted(ctx, r.r, u.options.internal()))
	} else {
		lease, err = l.Acquire(ctx, r, u.options)
	}
	if p.expected("acquire "+r.Name(), err, ErrNotFound) {
		l.keep(ctx, u, lease)
	} else if errors.Is(err, ErrNotFound) {
		delete(l.known, r.Name())
	}
	p.endUse(u, err)
	return err == nil
}

// keep is a job under a lease. After a loss it runs for as long as it may.
func (l *life) keep(ctx context.Context, u *use, lease *Lease) {
	p, w := l.process, l.process.world
	p.granted(u, lease)
	for more := true; more && lease.Context().Err() == nil; more = w.Rand.IntN(3) == 0 {
		l.workUnder(ctx, u, lease)
		limit := p.holdTime
		if w.Rand.IntN(60) == 0 && !p.calm {
			limit = oneOf(w.Rand, 3*p.timeouts.IO, p.timeouts.Dead())
		}
		p.host.Wait(w.UpTo(limit), lease.Context().Done())
	}
	for lease.Context().Err() != nil && l.Health().Grace > 0 {
		p.host.Sleep(min(l.Health().Grace, 250*time.Millisecond)) // the grace can be cut short
	}
	u.holding = false
	p.log(p.label, fmt.Sprintf("releases %s", u.name))
	p.expected("release "+u.name, lease.Release())
}

func (l *life) workUnder(ctx context.Context, u *use, lease *Lease) {
	p := l.process
	converts := p.plan.work[waitShared]+p.plan.work[tryShared] > 0 && u.name != mirrored
	hasValue := p.sectorSize == 512 && u.name != mirrored
	switch roll := p.world.Rand.IntN(12); {
	case roll == 0:
		p.expected("write a note", lease.SetNote(fmt.Sprint(p.grants)))
	case roll <= 2 && hasValue && !u.shared:
		value := fmt.Sprint("value ", p.world.Steps)
		if !u.overtaken {
			p.values[u.name] = append(p.values[u.name], value)
		}
		if u.unsure = !p.expected("set the value", lease.SetValue([]byte(value))); !u.unsure && u.active() && !u.suspect() {
			p.values[u.name] = []string{value}
		}
	case roll <= 4 && hasValue:
		if value, err := l.process.ls.Value(lease.Resource()); p.expected("read the value", err) {
			p.checkValue(u, string(value))
		}
	case roll <= 7 && converts && u.shared:
		p.log(p.label, fmt.Sprintf("upgrades %s", u.name))
		if u.everExclusive = true; p.expected("upgrade "+u.name, lease.Upgrade(ctx)) {
			u.shared = false
			p.granted(u, lease)
		}
	case roll <= 6 && converts:
		p.log(p.label, fmt.Sprintf("downgrades %s", u.name))
		u.shared = true
		p.expected("downgrade "+u.name, lease.Downgrade())
	}
}
